/* The integer arithmetic: how a loop describes it, and what a tier defines to carry it out.
 *
 *     weights      | c0: k0 k1 k2 k3 | c1: k0 k1 k2 k3 | ...     a column in each lane
 *     activations  |     k0 k1 k2 k3 |     k0 k1 k2 k3 | ...     one quad, in every lane
 *
 * add_products() adds each lane's four products to that lane, so no horizontal sum is ever needed.
 * Every Form, Kind and Shape is a constant once a loop has been inlined into its kernel. */
#ifndef LOWGEMM_ARITHMETIC_H
#define LOWGEMM_ARITHMETIC_H

#include "kernels/vectors.h"

/* What the multiplying instruction takes, and what it sums in. */
typedef enum {
    BYTES,        /* unsigned values; int32 */
    SIGNED_BYTES, /* signed values; int32 */
    WORDS,        /* both operands as int16, the even and the odd k apart; int32 */
    RUNS,         /* unsigned values of up to 7 bits; int16, for a run that cannot overflow */
    NIBBLE_RUNS   /* unsigned bytes, times the low and the high nibbles of x apart; int16 */
} Form;

/* What a block's integer sum still lacks. kernels/contract.h has the formulas. */
typedef enum {
    NOTHING,
    LESS_ZERO_POINT,
    LESS_BIASED_ZERO_POINT, /* the same, after 128 was taken from values to make them signed */
    PLUS_MINIMUM,
    LESS_SUB_ZERO_POINT,
    LESS_SUB_MINIMUM,
    CENTRED /* nothing, since each run starts from the zero point's share */
} Correction;

typedef struct {
    Form form;
    int block;     /* 16, 32, LONG_BLOCK, or SPAN with sub-blocks */
    int sub_block; /* or 0 */
    int run;       /* the k that are summed apart, then widened and sub-scaled; or 0 */
    Correction correction;
    bool short_runs; /* a microkernel has found that this tile's runs fit in int16 */
} Kind;

/* The k that one pass of a loop covers. */
INLINE int step_k(Kind kind) {
    return kind.block == 16 ? 16 : kind.run == 64 ? 64 : 32;
}

INLINE bool has_sides(Kind kind) {
    return kind.correction == LESS_SUB_ZERO_POINT || kind.correction == LESS_SUB_MINIMUM;
}

/* Over slabs, AVX2 sums words with half the multiplies, of which older cores do only one a cycle:
 *
 *     x0 * w0 + x1 * w1 = (x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1
 *
 * A block's sum starts from the last two terms. It may wrap on the way. */
_Static_assert(128 + 128 * 32 <= INT16_MAX, "an activation plus a sub-scaled value must fit");

INLINE bool is_crossed(Kind kind) {
    return LANES == 8 && kind.form == WORDS;
}

/* The vectors that one quad of values takes, and the quads that one of activations does. */
INLINE int value_halves(Form form) {
    return form == WORDS ? 2 : 1;
}

INLINE int activation_halves(Form form) {
    return form == WORDS || form == NIBBLE_RUNS ? 2 : 1;
}

/* The k that an int16 run may cover. A lane sums two products a quad, and for every width
 * (2^bits - 1) * 128 * (512 >> bits) / 2 = 32768 - (32768 >> bits), which fits even at -128. */
#define INT16_RUN(value_bits) (512 >> (value_bits))
#define RUN_FITS(bits) (((1 << (bits)) - 1) * 128 * INT16_RUN(bits) / 2 <= INT16_MAX)
_Static_assert(RUN_FITS(2) && RUN_FITS(3) && RUN_FITS(4) && RUN_FITS(5) && RUN_FITS(6) &&
                   RUN_FITS(7),
               "an int16 run must not overflow");

/* The kind for a class's values as they are stored, with nothing folded into them. */
INLINE Kind stored_kind(const Class *c, Form form) {
    Kind kind = {form, c->block, c->sub_block, c->sub_block, LESS_ZERO_POINT, false};
    if (c->scaling == MINIMUM) kind.correction = PLUS_MINIMUM;
    if (c->scaling == SUB_ZERO_POINT) kind.correction = LESS_SUB_ZERO_POINT;
    if (c->scaling == SUB_MINIMUM) kind.correction = LESS_SUB_MINIMUM;
    if (form == RUNS || form == NIBBLE_RUNS) {
        if (!kind.run) kind.run = c->block == 16 ? 16 : step_of(c);
        if (form == RUNS && kind.run > INT16_RUN(c->value_bits))
            kind.run = INT16_RUN(c->value_bits);
    }
    return kind;
}

/* The kind for signed values, into which unpacking folds all that leaves them in range. */
INLINE Kind folded_kind(const Class *c, Form form, Storage offsets) {
    const bool room = form == WORDS || c->value_bits < 8;
    Kind kind = stored_kind(c, form);
    if (c->scaling == SUB_ZERO_POINT) kind.correction = NOTHING;
    if (c->scaling == ZERO_POINT &&
        (offsets == STORED_CONSTANT || (offsets == STORED_PACKED && room)))
        kind.correction = NOTHING;
    else if (c->scaling == ZERO_POINT && offsets != STORED_PACKED && !room)
        kind.correction = LESS_BIASED_ZERO_POINT;
    /* Two signed factors give up to 2^(bits - 2), and unpacking negates that so that it fits. */
    const int product_bits = c->value_bits + c->sub_bits - (has_minimum(c) ? 0 : 2);
    if (form == WORDS || product_bits <= 7) kind.run = 0;
    if (c->sub_block && !kind.run && !has_minimum(c)) kind.block = LONG_BLOCK, kind.sub_block = 0;
    return kind;
}

/* A tile's activations: row r's half h starts at codes + r * row_bytes + h * SPAN. */
typedef struct {
    const int8_t *codes;
    size_t row_bytes;
} Codes;

typedef struct {
    _Alignas(LINE) int8_t halves[2][SPAN];
} SplitRow;

/* ---- Each tier's primitives.h defines these, and FOR_EACH_KIND: see kinds.h. ---- */

INLINE Kind slab_kind(const Class *c, Storage offsets);
INLINE Kind gemv_kind(const Class *c, Shape shape);

/* Where a tile finds its activations: in `x`, or in `split` for a form that takes halves. */
INLINE Codes codes_of(Form form, int rows, const Int8Span *x, SplitRow *split);
INLINE vint splat_quad(Form form, const int8_t *codes, int quad);

/* A quad of values, or one half of it, as add_products() takes it. */
INLINE vint arrange_values(Form form, vint values, int half);
INLINE vint add_products(Kind kind, vint sums, vint values, vint x);

/* dots + sums * sub_scale, in int32. multiplier_of() does what all rows have in common. */
INLINE vint multiplier_of(Kind kind, vint sub_scale);
INLINE vint add_run(Kind kind, vint dots, vint sums, vint multiplier);

/* Each lane gains the products of two pairs of words. */
INLINE vint add_word_products(vint sums, vint a, vint b);

/* sums + first * x[0] + second * x[1], for factors that fit in int16. */
INLINE vint pair_up(vint first, vint second);
INLINE vint add_pair_products(vint sums, vint pairs, const int16_t *x);

INLINE vint larger_int(vint a, vint b);
INLINE vint larger_words(vint a, vint b);
INLINE vfloat larger_float(vfloat a, vfloat b);

/* The even or odd lanes of a, then of b. */
INLINE vint alternate_lanes(vint a, vint b, int odd);

/* A piece is four lanes. In each, the first takes a half of a's and of b's in turn. The second
 * gives lane 0 of every piece, then lane 1, and so on. */
INLINE vint zip_lanes(vint a, vint b, int half);
INLINE vint join_pieces(vint v);

#if LANES > 4
/* Of each run of `width` lanes in a and then in b, the first or the second half. */
INLINE vint pick_pieces(vint a, vint b, int width, int half);
#endif

/* Gives `count` quads their last order, and returns what they add to a sum beyond their products
 * with the activations. That is 0 unless the kernel's arrange() has offset the activations. */
INLINE vint finish_slab_quads(Form form, vint *quads, int count);

/* The innermost loop over a slab: `count` quads of `values`, from quad `first` of `x` on. */
INLINE void add_slab_quads(Kind kind, Shape shape, const vint (*values)[PANEL_VECTORS], Codes x,
                           int first, int count, IntTile sums);

#endif
