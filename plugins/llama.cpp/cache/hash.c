#include "cache/hash.h"

#include <string.h>

enum { LANES = 4, STEP = sizeof(uint64_t[LANES][2]) };

/* The fractions of the square roots of 2 and 3. */
static const uint64_t FIRST_MASK = 0x6a09e667f3bcc909, SECOND_MASK = 0xbb67ae8584caa73b;

static uint64_t absorb(uint64_t state, uint64_t first, uint64_t second) {
    __extension__ const unsigned __int128 product =
        (unsigned __int128)(first ^ FIRST_MASK) * (second ^ SECOND_MASK ^ state);
    return state + ((uint64_t)product ^ (uint64_t)(product >> 64));
}

static inline void absorb_step(uint64_t lanes[LANES], const char *bytes) {
    uint64_t words[LANES][2];
    memcpy(words, bytes, STEP);
    for (size_t i = 0; i < LANES; i++) lanes[i] = absorb(lanes[i], words[i][0], words[i][1]);
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t count) {
    const size_t whole = count - count % STEP;
    uint64_t lanes[LANES] = {seed, seed + 1, seed + 2, seed + 3};
    for (size_t at = 0; at < whole; at += STEP) absorb_step(lanes, (const char *)bytes + at);
    char rest[STEP] = {0};
    absorb_step(lanes, memcpy(rest, (const char *)bytes + whole, count - whole));
    uint64_t hash = 0;
    for (size_t i = 0; i < LANES; i++) hash = absorb(hash, lanes[i], count);
    return hash ? hash : 1;
}
