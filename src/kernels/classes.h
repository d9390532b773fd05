/* The weight classes. A format decodes into one of them, and kernels know nothing else. */
#ifndef LOWGEMM_CLASSES_H
#define LOWGEMM_CLASSES_H

#include <stdbool.h>
#include <stdint.h>

/* How a weight follows from its value: the unsigned code, or that code's entry in a table. */
typedef enum {
    ZERO_POINT,     /* (value - offset) * scale; the offset is one constant, or stored per block */
    MINIMUM,        /* value * scale + offset */
    SUB_ZERO_POINT, /* (value - offset) * (scale * sub_scale); the offset is 2^(value_bits - 1) */
    SUB_MINIMUM     /* value * (scale * sub_scale) - offset * sub_minimum */
} Scaling;

enum { LONG_BLOCK = 0 }; /* any multiple of the class's step from 64 to 256, known at run time */

typedef struct {
    const char *name;
    int bits;       /* of a stored code */
    int value_bits; /* more than `bits` where codes go through a table of 16 values */
    Scaling scaling;
    int block;     /* weights under one float scale */
    int sub_block; /* weights under one integer sub-scale, or 0 */
    int sub_bits;  /* of a sub-scale, which is signed unless there is a minimum */
} Class;

/* clang-format off */
#define FOR_EACH_CLASS(X)                                         \
    X(bits1_block32,     1, 2, ZERO_POINT,     32,         0,  0) \
    X(bits2_block16,     2, 2, ZERO_POINT,     16,         0,  0) \
    X(bits2_block32,     2, 2, ZERO_POINT,     32,         0,  0) \
    X(bits2_long,        2, 2, ZERO_POINT,     LONG_BLOCK, 0,  0) \
    X(bits4_block16,     4, 4, ZERO_POINT,     16,         0,  0) \
    X(bits4_block32,     4, 4, ZERO_POINT,     32,         0,  0) \
    X(bits4_long,        4, 4, ZERO_POINT,     LONG_BLOCK, 0,  0) \
    X(bits5_block32,     5, 5, ZERO_POINT,     32,         0,  0) \
    X(bits8_block16,     8, 8, ZERO_POINT,     16,         0,  0) \
    X(bits8_block32,     8, 8, ZERO_POINT,     32,         0,  0) \
    X(bits8_long,        8, 8, ZERO_POINT,     LONG_BLOCK, 0,  0) \
    X(table5_block16,    4, 5, ZERO_POINT,     16,         0,  0) \
    X(table5_block32,    4, 5, ZERO_POINT,     32,         0,  0) \
    X(table8_block32,    4, 8, ZERO_POINT,     32,         0,  0) \
    X(bits4_minimum,     4, 4, MINIMUM,        32,         0,  0) \
    X(bits5_minimum,     5, 5, MINIMUM,        32,         0,  0) \
    X(bits3_sub16,       3, 3, SUB_ZERO_POINT, 256,        16, 6) \
    X(bits6_sub16,       6, 6, SUB_ZERO_POINT, 256,        16, 8) \
    X(table8_sub32,      4, 8, SUB_ZERO_POINT, 256,        32, 6) \
    X(codebook_sub16,    4, 7, SUB_ZERO_POINT, 256,        16, 6) \
    X(codebook_sub32,    4, 7, SUB_ZERO_POINT, 256,        32, 6) \
    X(bits2_sub_minimum, 2, 2, SUB_MINIMUM,    256,        16, 4) \
    X(bits4_sub_minimum, 4, 4, SUB_MINIMUM,    256,        32, 6) \
    X(bits5_sub_minimum, 5, 5, SUB_MINIMUM,    256,        32, 6)
/* clang-format on */

#define CLASS_ID(name, ...) CLASS_##name,
typedef enum { FOR_EACH_CLASS(CLASS_ID) CLASS_COUNT } ClassId;

/* Static, so that a kernel's class folds into constants. */
#define CLASS_ROW(name, ...) {#name, __VA_ARGS__},
static const Class CLASSES[CLASS_COUNT] = {FOR_EACH_CLASS(CLASS_ROW)};

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#define PREFETCH_TO_L2(address) __builtin_prefetch(address, 0, 2)
#else
#define INLINE static inline
#define PREFETCH_TO_L2(address) (void)(address)
#endif

/* The levels of IQ4_NL and IQ4_XS, plus 128. */
static const uint8_t IQ4_VALUES[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                       129, 141, 153, 166, 181, 197, 217, 241};

INLINE bool has_table(const Class *c) {
    return c->value_bits != c->bits;
}

/* These classes describe a span once it has been expanded: see kernels/codebooks.h. */
INLINE bool has_codebook(const Class *c) {
    return c->value_bits == 7;
}

INLINE bool has_minimum(const Class *c) {
    return c->scaling == MINIMUM || c->scaling == SUB_MINIMUM;
}

/* Only plain codes of 2, 4 and 8 bits have a choice of types for their scales and zero points. */
INLINE bool is_plain(const Class *c) {
    return c->scaling == ZERO_POINT && !has_table(c) && 8 % c->bits == 0;
}

/* A sub-scale and a sub-minimum of 4 bits lie in the nibbles of one byte. */
INLINE bool shares_sub_byte(const Class *c) {
    return c->scaling == SUB_MINIMUM && c->sub_bits == 4;
}

/* The most k that one pass of a kernel's loop covers. K is padded to a multiple of it. */
INLINE int step_of(const Class *c) {
    return c->bits == 2 && c->block == LONG_BLOCK ? 64 : 32;
}

INLINE bool serves_lut(const Class *c) {
    return c->bits == 2 && c->scaling == ZERO_POINT && c->block != 16;
}

#endif
