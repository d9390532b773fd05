/* The dot product before VNNI. pmaddubsw cannot saturate on values of up to 6 bits, so those are
 * summed in int16 runs: two instructions a quad. Values of 8 bits are split and take four. */
#ifndef LOWGEMM_X86_INT16_RUNS_H
#define LOWGEMM_X86_INT16_RUNS_H

INLINE bool splits_bytes(const Class *c) {
    return c->value_bits == 8;
}

INLINE bool sums_in_int16(const Class *c) {
    return !splits_bytes(c);
}

/* Values of 6 bits fit runs of only half a sub-block, so theirs start from the zero point's share
 * and may wrap on the way. They count down, since eight times -32 * -128 fits only negated. */
#define CENTRES_RUNS(c) ((c)->value_bits == 6 && (c)->scaling == SUB_ZERO_POINT)
_Static_assert(-32 * 128 * 16 / 2 >= INT16_MIN && 32 * 127 * 16 / 2 <= INT16_MAX,
               "a centred run must not overflow");

INLINE vint add_dot(const Class *c, vint sums, vint values, vint x) {
    if (CENTRES_RUNS(c)) {
        vwords words = (vwords)sums - multiply_bytes(values, x);
        KEEP(words);
        return (vint)words;
    }
    return splits_bytes(c) ? add_word_products(sums, values, x)
                           : add_byte_products(sums, values, x);
}

INLINE vint multiplier_of(const Class *c, vint sub_scale) {
    if (CENTRES_RUNS(c)) sub_scale = -sub_scale;
    return sums_in_int16(c) ? twice_in_lane(sub_scale) : sub_scale;
}

INLINE vint widen_run(const Class *c, vint sums, vint multiplier) {
    return sums_in_int16(c) ? dot_words(sums, multiplier) : sums * multiplier;
}

#endif
