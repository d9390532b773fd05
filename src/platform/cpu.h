/* Which instructions this CPU has and its operating system has enabled. */
#ifndef LOWGEMM_CPU_H
#define LOWGEMM_CPU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One bit a tier. Each stands for everything that the tier's compiler flags allow. */
enum {
    CPU_SSE2 = 1 << 0,
    CPU_SSE41 = 1 << 1,
    CPU_AVX2 = 1 << 2, /* with FMA and F16C */
    CPU_AVXVNNI = 1 << 3,
    CPU_AVX512 = 1 << 4, /* F, BW, DQ and VL */
    CPU_AVX512VNNI = 1 << 5,
    CPU_NEON = 1 << 6,
    CPU_DOTPROD = 1 << 7,
    CPU_I8MM = 1 << 8
};

/* CPUID leaves that the CPU lacks are 0, and so is XCR0 without OSXSAVE. */
typedef struct {
    uint32_t leaf1_ecx, leaf1_edx;
    uint32_t leaf7_ebx, leaf7_ecx, leaf7_1_eax;
    uint64_t xcr0;
} X86Words;

unsigned lowgemm_x86_features(const X86Words *words);

/* From Linux's AT_HWCAP and AT_HWCAP2. */
unsigned lowgemm_arm_features(uint64_t hwcap, uint64_t hwcap2);

unsigned lowgemm_cpu_features(void);

/* On a CPU with AVX-512: whether it permutes bytes, and multiplies bf16. No tier needs either. */
bool lowgemm_has_vbmi(void);
bool lowgemm_has_bf16(void);

/* The bytes by which prefetches run ahead of a loop: usually, and where memory is its limit. */
enum { USUAL_LEAD = 4096 };
size_t lowgemm_streaming_lead(void);

/* One core's L2 cache, or a usual size where the system does not say. */
size_t lowgemm_l2_bytes(void);

#endif
