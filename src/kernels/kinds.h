/* The kinds of arithmetic that have a microkernel: a name, then the fields of a Kind. A tier's
 * FOR_EACH_KIND joins the lists of the forms that it has. */
#ifndef LOWGEMM_KINDS_H
#define LOWGEMM_KINDS_H

/* clang-format off */
/*    name                    form          block      sub  run  correction */
#define SIGNED_BYTE_KINDS(X)                                                             \
    X(bytes16,                SIGNED_BYTES, 16,         0,  0,  NOTHING)                 \
    X(bytes32,                SIGNED_BYTES, 32,         0,  0,  NOTHING)                 \
    X(bytes_long,             SIGNED_BYTES, LONG_BLOCK, 0,  0,  NOTHING)                 \
    X(bytes16_zero_point,     SIGNED_BYTES, 16,         0,  0,  LESS_ZERO_POINT)         \
    X(bytes32_zero_point,     SIGNED_BYTES, 32,         0,  0,  LESS_ZERO_POINT)         \
    X(bytes_long_zero_point,  SIGNED_BYTES, LONG_BLOCK, 0,  0,  LESS_ZERO_POINT)         \
    X(bytes16_biased,         SIGNED_BYTES, 16,         0,  0,  LESS_BIASED_ZERO_POINT)  \
    X(bytes32_biased,         SIGNED_BYTES, 32,         0,  0,  LESS_BIASED_ZERO_POINT)  \
    X(bytes_long_biased,      SIGNED_BYTES, LONG_BLOCK, 0,  0,  LESS_BIASED_ZERO_POINT)  \
    X(bytes32_minimum,        SIGNED_BYTES, 32,         0,  0,  PLUS_MINIMUM)            \
    X(bytes_sub16,            SIGNED_BYTES, SPAN,       16, 16, NOTHING)                 \
    X(bytes_sub32,            SIGNED_BYTES, SPAN,       32, 32, NOTHING)                 \
    X(bytes_sub16_minimum,    SIGNED_BYTES, SPAN,       16, 0,  LESS_SUB_MINIMUM)        \
    X(bytes_sub32_minimum,    SIGNED_BYTES, SPAN,       32, 32, LESS_SUB_MINIMUM)

#define WORD_KINDS(X)                                                                    \
    X(words16,                WORDS,        16,         0,  0,  NOTHING)                 \
    X(words32,                WORDS,        32,         0,  0,  NOTHING)                 \
    X(words_long,             WORDS,        LONG_BLOCK, 0,  0,  NOTHING)                 \
    X(words16_zero_point,     WORDS,        16,         0,  0,  LESS_ZERO_POINT)         \
    X(words32_zero_point,     WORDS,        32,         0,  0,  LESS_ZERO_POINT)         \
    X(words_long_zero_point,  WORDS,        LONG_BLOCK, 0,  0,  LESS_ZERO_POINT)         \
    X(words32_minimum,        WORDS,        32,         0,  0,  PLUS_MINIMUM)            \
    X(words_sub16_minimum,    WORDS,        SPAN,       16, 0,  LESS_SUB_MINIMUM)        \
    X(words_sub32_minimum,    WORDS,        SPAN,       32, 0,  LESS_SUB_MINIMUM)

#define RUN_KINDS(X)                                                                     \
    X(runs16_block16,         RUNS,         16,         0,  16, LESS_ZERO_POINT)         \
    X(runs16_block32,         RUNS,         32,         0,  16, LESS_ZERO_POINT)         \
    X(runs32_block32,         RUNS,         32,         0,  32, LESS_ZERO_POINT)         \
    X(runs32_centred,         RUNS,         32,         0,  32, CENTRED)                 \
    X(runs32_long,            RUNS,         LONG_BLOCK, 0,  32, LESS_ZERO_POINT)         \
    X(runs64_long,            RUNS,         LONG_BLOCK, 0,  64, LESS_ZERO_POINT)         \
    X(runs16_minimum,         RUNS,         32,         0,  16, PLUS_MINIMUM)            \
    X(runs32_minimum,         RUNS,         32,         0,  32, PLUS_MINIMUM)            \
    X(runs4_sub16,            RUNS,         SPAN,       16, 4,  LESS_SUB_ZERO_POINT)     \
    X(runs4_sub32,            RUNS,         SPAN,       32, 4,  LESS_SUB_ZERO_POINT)     \
    X(runs8_sub16,            RUNS,         SPAN,       16, 8,  LESS_SUB_ZERO_POINT)     \
    X(runs16_sub16,           RUNS,         SPAN,       16, 16, LESS_SUB_ZERO_POINT)     \
    X(runs16_centred,         RUNS,         SPAN,       16, 16, CENTRED)                 \
    X(runs16_sub16_minimum,   RUNS,         SPAN,       16, 16, LESS_SUB_MINIMUM)        \
    X(runs16_sub32_minimum,   RUNS,         SPAN,       32, 16, LESS_SUB_MINIMUM)        \
    X(runs32_sub32_minimum,   RUNS,         SPAN,       32, 32, LESS_SUB_MINIMUM)
/* clang-format on */

#endif
