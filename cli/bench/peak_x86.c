#include "bench/peak.h"

#ifdef PEAKS_X86

/* Runs `step` on each of 15 registers, called \r, which is enough to hide any latency. */
#define PEAK_LOOP(name, multiply_adds, step, after)                                                \
    static double name(size_t iterations) {                                                        \
        size_t left = iterations;                                                                  \
        __asm__ volatile(".irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"                          \
                         "pxor %%xmm\\r, %%xmm\\r\n.endr\n"                                        \
                         ".p2align 6\n1:\n.rept 4\n"                                               \
                         ".irp r,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" step "\n.endr\n.endr\n"    \
                         "dec %0\njnz 1b\n" after                                                  \
                         : "+r"(left)                                                              \
                         :                                                                         \
                         : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",   \
                           "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");  \
        return 4.0 * 15 * (multiply_adds) * (double)iterations;                                    \
    }
#define SSE_LOOP(name, multiply_adds, multiply, add)                                               \
    PEAK_LOOP(name, multiply_adds, multiply " %%xmm0, %%xmm\\r\n" add " %%xmm0, %%xmm\\r", "")
#define AVX_LOOP(name, multiply_adds, step) PEAK_LOOP(name, multiply_adds, step, "vzeroupper")
#define YMM(instruction) instruction " %%ymm0, %%ymm\\r, %%ymm\\r\n"
#define ZMM(instruction) instruction " %%zmm0, %%zmm\\r, %%zmm\\r\n"

SSE_LOOP(sse_bytes, 16, "pmaddubsw", "paddw")
SSE_LOOP(sse_words, 8, "pmaddwd", "paddd")
SSE_LOOP(sse_floats, 4, "mulps", "addps")
AVX_LOOP(avx2_bytes, 32, YMM("vpmaddubsw") YMM("vpaddw"))
AVX_LOOP(avx2_words, 16, YMM("vpmaddwd") YMM("vpaddd"))
AVX_LOOP(avx2_floats, 8, YMM("vfmadd231ps"))
AVX_LOOP(avx512_bytes, 64, ZMM("vpmaddubsw") ZMM("vpaddw"))
AVX_LOOP(avx512_words, 32, ZMM("vpmaddwd") ZMM("vpaddd"))
AVX_LOOP(avx512_floats, 16, ZMM("vfmadd231ps"))
#ifdef ASSEMBLES_AVXVNNI
AVX_LOOP(avx2_dots, 32, YMM("%{vex%} vpdpbusd"))
#endif
#ifdef ASSEMBLES_AVX512VNNI
AVX_LOOP(avx512_dots, 64, ZMM("vpdpbusd"))
#endif

const TierPeaks tier_peaks[] = {
    {"sse2", {sse_words, sse_words, sse_floats}},
    {"sse41", {sse_bytes, sse_words, sse_floats}},
    {"avx2", {avx2_bytes, avx2_words, avx2_floats}},
    {"avx512", {avx512_bytes, avx512_words, avx512_floats}},
#ifdef ASSEMBLES_AVXVNNI
    {"avxvnni", {avx2_dots, avx2_dots, avx2_floats}},
#endif
#ifdef ASSEMBLES_AVX512VNNI
    {"avx512vnni", {avx512_dots, avx512_dots, avx512_floats}},
#endif
    {0},
};

#endif
