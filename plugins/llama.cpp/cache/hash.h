/* Tells contents apart, as fast as memory is read. It is no defence against an adversary. */
#ifndef LOWGEMM_LLAMA_HASH_H
#define LOWGEMM_LLAMA_HASH_H

#include <stddef.h>
#include <stdint.h>

/* The seed may be an earlier result. Never 0. */
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t count);

#endif
