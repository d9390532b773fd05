#include "platform/cpu.h"

#include <stdatomic.h>

#ifdef __linux__
#include <unistd.h>
#endif

#define BIT(n) ((uint64_t)1 << (n))

#define EDX_SSE2 BIT(26)
#define ECX_SSE41 (BIT(0) | BIT(9) | BIT(19)) /* SSE3, SSSE3, SSE4.1 */
/* FMA, SSE4.2, POPCNT, XSAVE, OSXSAVE, AVX, F16C */
#define ECX_AVX (BIT(12) | BIT(20) | BIT(23) | BIT(26) | ECX_OSXSAVE | BIT(28) | BIT(29))
#define ECX_OSXSAVE BIT(27)
#define EBX_AVX2 BIT(5)
#define EBX_AVX512 (BIT(16) | BIT(17) | BIT(30) | BIT(31)) /* F, DQ, BW, VL */
#define ECX_VBMI BIT(1)
#define ECX_AVX512VNNI BIT(11)
#define EAX_AVXVNNI BIT(4)
#define EAX_AVX512BF16 BIT(5)
#define XCR0_YMM 0x06
#define XCR0_ZMM 0xe6
#define ZEN_5_FAMILY 0x1a

#define ARM_NEON (BIT(0) | BIT(1)) /* FP, ASIMD */
#define ARM_DOTPROD BIT(20)
#define ARM2_I8MM BIT(13)

static bool all_of(uint64_t word, uint64_t bits) {
    return (word & bits) == bits;
}

unsigned lowgemm_x86_features(const X86Words *words) {
    bool sse2 = all_of(words->leaf1_edx, EDX_SSE2);
    bool sse41 = sse2 && all_of(words->leaf1_ecx, ECX_SSE41);
    bool avx2 = sse41 && all_of(words->leaf1_ecx, ECX_AVX) && all_of(words->leaf7_ebx, EBX_AVX2) &&
                all_of(words->xcr0, XCR0_YMM);
    bool avx512 = avx2 && all_of(words->leaf7_ebx, EBX_AVX512) && all_of(words->xcr0, XCR0_ZMM);
    return (sse2 ? CPU_SSE2 : 0) | (sse41 ? CPU_SSE41 : 0) | (avx2 ? CPU_AVX2 : 0) |
           (avx2 && all_of(words->leaf7_1_eax, EAX_AVXVNNI) ? CPU_AVXVNNI : 0) |
           (avx512 ? CPU_AVX512 : 0) |
           (avx512 && all_of(words->leaf7_ecx, ECX_AVX512VNNI) ? CPU_AVX512VNNI : 0);
}

unsigned lowgemm_arm_features(uint64_t hwcap, uint64_t hwcap2) {
    bool neon = all_of(hwcap, ARM_NEON), dotprod = neon && all_of(hwcap, ARM_DOTPROD);
    return (neon ? CPU_NEON : 0) | (dotprod ? CPU_DOTPROD : 0) |
           (dotprod && all_of(hwcap2, ARM2_I8MM) ? CPU_I8MM : 0);
}

size_t lowgemm_l2_bytes(void) {
    static _Atomic long known; /* asking may run CPUID, which a hypervisor makes slow */
    long bytes = atomic_load(&known);
    if (bytes > 0) return (size_t)bytes;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    if (bytes <= 0) bytes = 512L << 10;
    atomic_store(&known, bytes);
    return (size_t)bytes;
}

#if defined(__x86_64__) && defined(__GNUC__)
#include <cpuid.h>

unsigned lowgemm_cpu_features(void) {
    X86Words words = {0};
    unsigned subleaves = 0, unused;
    __get_cpuid(1, &unused, &unused, &words.leaf1_ecx, &words.leaf1_edx);
    __get_cpuid_count(7, 0, &subleaves, &words.leaf7_ebx, &words.leaf7_ecx, &unused);
    if (subleaves >= 1) __get_cpuid_count(7, 1, &words.leaf7_1_eax, &unused, &unused, &unused);
    if (words.leaf1_ecx & ECX_OSXSAVE) {
        uint32_t low;
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(unused) : "c"(0));
        words.xcr0 = low;
    }
    return lowgemm_x86_features(&words);
}

static unsigned avx512_extras(void) {
    _Static_assert(ECX_VBMI != EAX_AVX512BF16, "they share a word");
    static _Atomic unsigned known; /* with bit 0 set */
    unsigned extras = atomic_load(&known), subleaves = 0, ecx = 0, eax = 0, unused;
    if (extras) return extras;
    __get_cpuid_count(7, 0, &subleaves, &unused, &ecx, &unused);
    if (subleaves >= 1) __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused);
    extras = 1 | (ecx & ECX_VBMI) | (eax & EAX_AVX512BF16);
    atomic_store(&known, extras);
    return extras;
}

bool lowgemm_has_vbmi(void) {
    return avx512_extras() & ECX_VBMI;
}

bool lowgemm_has_bf16(void) {
    return avx512_extras() & EAX_AVX512BF16;
}

/* Up to Zen 4, AMD's own prefetchers are up to a third faster if ours do little more than put their
 * reads in order. Zen 4's need the least help. */
size_t lowgemm_streaming_lead(void) {
    static _Atomic size_t known;
    size_t lead = atomic_load(&known);
    if (lead) return lead;
    unsigned vendor = 0, signature = 0, unused;
    __get_cpuid(0, &unused, &vendor, &unused, &unused);
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    const unsigned family = (signature >> 8 & 15) + (signature >> 20 & 255);
    lead = USUAL_LEAD;
    if (vendor == signature_AMD_ebx && family < ZEN_5_FAMILY)
        lead = lowgemm_cpu_features() & CPU_AVX512 ? 512 : 2048;
    atomic_store(&known, lead);
    return lead;
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

unsigned lowgemm_cpu_features(void) {
    return lowgemm_arm_features(getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
}

#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>

static bool reports(const char *feature) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(feature, &value, &size, NULL, 0) == 0 && value;
}

unsigned lowgemm_cpu_features(void) {
    return lowgemm_arm_features(ARM_NEON |
                                    (reports("hw.optional.arm.FEAT_DotProd") ? ARM_DOTPROD : 0),
                                reports("hw.optional.arm.FEAT_I8MM") ? ARM2_I8MM : 0);
}

#else

unsigned lowgemm_cpu_features(void) {
#ifdef __aarch64__
    return CPU_NEON;
#else
    return 0;
#endif
}

#endif

#if !defined(__x86_64__) || !defined(__GNUC__)
size_t lowgemm_streaming_lead(void) {
    return USUAL_LEAD;
}
#endif
