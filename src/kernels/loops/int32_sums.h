/* The rest of the dot primitives for a tier whose add_dot() sums in int32. */
#ifndef LOWGEMM_INT32_SUMS_H
#define LOWGEMM_INT32_SUMS_H

INLINE bool splits_bytes(const Class *c) {
    (void)c;
#ifdef SPLITS_ALL_BYTES
    return true;
#else
    return false;
#endif
}

INLINE bool sums_in_int16(const Class *c) {
    (void)c;
    return false;
}

INLINE vint multiplier_of(const Class *c, vint sub_scale) {
    (void)c;
    return sub_scale;
}

INLINE vint widen_run(const Class *c, vint sums, vint multiplier) {
    (void)c;
    return sums * multiplier;
}

#endif
