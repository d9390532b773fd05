/* The vector types. Lanes are 32 bits wide and hold one output column each. Plain arithmetic uses
 * the compiler's vector operators; what those cannot say well, a tier supplies as primitives.
 *
 * A tier's folder is on its include path, so "shapes.h" and "primitives.h" are that tier's. */
#ifndef LOWGEMM_VECTORS_H
#define LOWGEMM_VECTORS_H

#include "kernels/contract.h"
#include "shapes.h"

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef uint32_t vint __attribute__((vector_size(4 * LANES))); /* unsigned, so that it may wrap */
typedef int32_t vsigned __attribute__((vector_size(4 * LANES)));
typedef uint16_t vwords __attribute__((vector_size(4 * LANES)));
typedef int16_t vsigned_words __attribute__((vector_size(4 * LANES)));
typedef uint8_t vbytes __attribute__((vector_size(4 * LANES)));
typedef int8_t vsigned_bytes __attribute__((vector_size(4 * LANES)));

enum { VECTORS_PER_STRIP = STRIP / LANES, MAX_TILE_ROWS = 12, MAX_TILE_VECTORS = 4 };

/* A tile of outputs that is held in registers. */
typedef struct {
    int rows, vectors;
} Shape;

/* Of the next tile, so that the last two are about equally tall. */
INLINE size_t tile_height(size_t rows, size_t tallest) {
    return rows <= tallest ? rows : smaller((rows + 1) / 2, tallest);
}

typedef vint IntTile[MAX_TILE_ROWS][MAX_TILE_VECTORS];
typedef vfloat FloatTile[MAX_TILE_ROWS][MAX_TILE_VECTORS];

#define TILE(r, v, shape)                                                                          \
    UNROLLED(r, (shape).rows)                                                                      \
        UNROLLED(v, (shape).vectors)

/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is a name to declare */
#ifdef __clang__
#define UNROLLED(i, count) _Pragma("clang loop unroll(full)") for (int i = 0; i < (count); i++)
#else
#define UNROLLED(i, count) _Pragma("GCC unroll 64") for (int i = 0; i < (count); i++)
#endif
/* NOLINTEND(bugprone-macro-parentheses) */
#define ROLLED_FOR _Pragma("GCC unroll 1") for

/* Never inlined: where that would bloat the caller, or spill a loop that needs every register. */
#define APART __attribute__((noinline, unused)) static

/* Pins a value to a register here, or compilers reorder integer sums into trees that spill. */
#ifdef __aarch64__
#define KEEP(v) __asm__ volatile("" : "+w"(v))
#else
#define KEEP(v) __asm__ volatile("" : "+v"(v))
#endif

/* Hides where a pointer came from, or compilers keep an offset for each use, and spill those. */
#define KEEP_POINTER(p) __asm__("" : "+r"(p))

/* Or compilers keep what was just stored in registers that the next loop needs. */
#define FORGET_MEMORY() __asm__ volatile("" ::: "memory")

/* The same, for a local variable too. */
#define KEEP_MEMORY(address) __asm__ volatile("" : : "r"(address) : "memory")

INLINE vint load_int(const void *from) {
    vint v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE vfloat load_float(const void *from) {
    return (vfloat)load_int(from);
}

INLINE void store_int(void *to, vint v) {
    memcpy(to, &v, sizeof v);
}

INLINE void store_float(void *to, vfloat v) {
    store_int(to, (vint)v);
}

INLINE vint splat_int(uint32_t value) {
    return (vint){0} + value;
}

INLINE vfloat splat(float value) {
    return value - (vfloat){0};
}

INLINE vint lane_numbers(void) {
    vint numbers;
    UNROLLED(lane, LANES) numbers[lane] = (uint32_t)lane;
    return numbers;
}

/* A bit in each lane, from bit `first` up. */
INLINE vint lane_bits(int first) {
    vint bits;
    UNROLLED(lane, LANES) bits[lane] = 1U << (first + lane);
    return bits;
}

INLINE vfloat to_float(vint v) {
    return __builtin_convertvector((vsigned)v, vfloat);
}

INLINE vfloat magnitude_of(vfloat x) {
    return (vfloat)((vint)x & MAGNITUDE_BITS);
}

/* `mask` is the result of a comparison. */
INLINE vint choose(vsigned mask, vint yes, vint no) {
    return ((vint)mask & yes) | (~(vint)mask & no);
}

INLINE vfloat choose_float(vsigned mask, vfloat yes, vfloat no) {
    return (vfloat)choose(mask, (vint)yes, (vint)no);
}

INLINE bool is_any_set(vsigned mask) {
    uint64_t words[LANES / 2], any = 0;
    memcpy(words, &mask, sizeof mask);
    UNROLLED(i, LANES / 2) any |= words[i];
    return any != 0;
}

INLINE vint bf16_of(vfloat v) {
    vint bits = (vint)v;
    return choose((vsigned)(bits & MAGNITUDE_BITS) > INFINITY_BITS, splat_int(0x7fc0),
                  (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#endif
