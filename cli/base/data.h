/* Seeded numbers that are the same on every machine, and arrays of any element type. */
#ifndef LOWGEMM_CLI_DATA_H
#define LOWGEMM_CLI_DATA_H

#include "lowgemm.h"

/* Any value is a good seed. */
typedef struct {
    uint64_t state;
} Random;

uint64_t random_bits(Random *random);
size_t random_below(Random *random, size_t limit);
void random_bytes(Random *random, void *bytes, size_t count);

/* One of the sizes that follow. */
#define DRAW(random, ...)                                                                          \
    ((const size_t[]){                                                                             \
        __VA_ARGS__})[random_below(random, sizeof((size_t[]){__VA_ARGS__}) / sizeof(size_t))]

/* Close to Gaussian, with a deviation of 0.5 and a magnitude under 2.5. */
float random_normal(Random *random);

/* FNV-1a. Start from HASH_START. */
#define HASH_START UINT64_C(0xcbf29ce484222325)
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count);

/* Elements of F32, F16, BF16 or I8, at any alignment. Storing rounds toward zero. */
size_t element_bytes(lowgemm_type type);
float load_element(lowgemm_type type, const void *array, size_t index);
void store_element(lowgemm_type type, void *array, size_t index, float value);

/* Names by enum value, then NULL. */
const char *float_type_name(size_t type);
const char *mode_name(size_t compute);
enum { FLOAT_TYPES = LOWGEMM_BF16 + 1, MODES = LOWGEMM_COMPUTE_FP32 + 1 };

#endif
