/* Scalar arithmetic on sizes, and conversions between the float types. */
#ifndef LOWGEMM_NUMBERS_H
#define LOWGEMM_NUMBERS_H

#include "lowgemm.h"

#include <string.h>

enum { LINE = 64 }; /* of the CPU's caches */

static inline size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t divide_up(size_t a, size_t b) {
    return (a + b - 1) / b;
}

static inline size_t round_up(size_t a, size_t step) {
    return divide_up(a, step) * step;
}

/* The bytes from `address` to the next multiple of `alignment`, a power of two. */
static inline size_t gap_to(const void *address, size_t alignment) {
    return (size_t)(0 - (uintptr_t)address) & (alignment - 1);
}

#define MAGNITUDE_BITS 0x7fffffff
#define INFINITY_BITS 0x7f800000

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* To nearest, ties to even, for magnitudes below 2^22. Needs no rounding instruction. */
static inline float round_to_whole(float value) {
    return (value + 0x1.8p23f) - 0x1.8p23f;
}

static inline float float_from_f16(uint32_t half) {
    uint32_t sign = (half & 0x8000) << 16, magnitude = half & 0x7fff;
    if (magnitude < 0x400)
        return float_from_bits(sign | bits_of_float((float)magnitude * 0x1p-24f));
    uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
    return float_from_bits(sign | ((magnitude << 13) + (rebias << 23)));
}

static inline uint32_t f16_from_float(float value) {
    uint32_t sign = bits_of_float(value) >> 16 & 0x8000,
             bits = bits_of_float(value) & MAGNITUDE_BITS;
    if (bits > INFINITY_BITS) return sign | 0x7e00;
    float magnitude = float_from_bits(bits);
    if (magnitude >= 65520) return sign | 0x7c00;
    if (magnitude < 0x1p-14f) return sign | (uint32_t)round_to_whole(magnitude * 0x1p24f);
    return sign | (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

static inline uint32_t bf16_from_float(float value) {
    uint32_t bits = bits_of_float(value);
    if ((bits & MAGNITUDE_BITS) > INFINITY_BITS) return 0x7fc0;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline size_t size_of_type(lowgemm_type type) {
    return type == LOWGEMM_F32 ? 4 : type == LOWGEMM_F16 || type == LOWGEMM_BF16 ? 2 : 1;
}

/* Element `index` of a possibly unaligned array of 1-, 2- or 4-byte elements, as raw bits. */
static inline uint32_t load_raw(const void *array, size_t index, size_t size) {
    const uint8_t *at = (const uint8_t *)array + index * size;
    uint16_t half;
    uint32_t whole;
    switch (size) {
    case 1: return *at;
    case 2: memcpy(&half, at, sizeof half); return half;
    default: memcpy(&whole, at, sizeof whole); return whole;
    }
}

static inline void store_raw(void *array, size_t index, size_t size, uint32_t bits) {
    uint8_t *at = (uint8_t *)array + index * size;
    uint16_t half = (uint16_t)bits;
    switch (size) {
    case 1: *at = (uint8_t)bits; break;
    case 2: memcpy(at, &half, sizeof half); break;
    default: memcpy(at, &bits, sizeof bits);
    }
}

static inline float float_from_raw(uint32_t bits, lowgemm_type type) {
    if (type == LOWGEMM_F16) return float_from_f16(bits);
    return float_from_bits(type == LOWGEMM_BF16 ? bits << 16 : bits);
}

static inline float load_number(const void *array, size_t index, lowgemm_type type) {
    return float_from_raw(load_raw(array, index, size_of_type(type)), type);
}

static inline void store_number(void *array, size_t index, lowgemm_type type, float value) {
    uint32_t bits = type == LOWGEMM_F16    ? f16_from_float(value)
                    : type == LOWGEMM_BF16 ? bf16_from_float(value)
                                           : bits_of_float(value);
    store_raw(array, index, size_of_type(type), bits);
}

static inline size_t part_start(size_t count, size_t part, size_t parts) {
    if (parts == 1) return part * count;
    return count / parts * part + smaller(part, count % parts);
}

/* Field `index` of an array of 2-, 4- or 8-bit fields, the first in the lowest bits. */
static inline uint8_t load_field(const uint8_t *fields, size_t index, size_t bits) {
    return (uint8_t)(fields[index * bits / 8] >> (index * bits % 8) & ((1U << bits) - 1));
}

#endif
