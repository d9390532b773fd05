/* Detection, on made-up feature words. Bit numbers are from Intel's manual and Linux's hwcap.h. */
#include "cases.h"
#include "kernels/tiers.h"
#include "platform/cpu.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <cpuid.h>
#endif

enum {
    UP_TO_SSE41 = CPU_SSE2 | CPU_SSE41,
    UP_TO_AVX2 = UP_TO_SSE41 | CPU_AVX2,
    NO_AVX512 = UP_TO_AVX2 | CPU_AVXVNNI,
    EVERYTHING = NO_AVX512 | CPU_AVX512 | CPU_AVX512VNNI
};

static const X86Words ALL_SET = {~0U, ~0U, ~0U, ~0U, ~0U, ~(uint64_t)0};

#define assert_without(word, bit, features)                                                        \
    do {                                                                                           \
        X86Words words = ALL_SET;                                                                  \
        words.word &= ~(1U << (bit));                                                              \
        assert_int_equal(lowgemm_x86_features(&words), features);                                  \
    } while (0)

TEST(the_os_must_have_enabled_the_registers) {
    assert_without(leaf1_ecx, 27, UP_TO_SSE41); /* OSXSAVE */
    X86Words words = ALL_SET;
    static const struct {
        uint64_t xcr0;
        unsigned features;
    } cases[] = {{0, UP_TO_SSE41},    {3, UP_TO_SSE41},  {5, UP_TO_SSE41},
                 {0xe3, UP_TO_SSE41}, {7, NO_AVX512},    {0x67, NO_AVX512},
                 {0xa7, NO_AVX512},   {0xc7, NO_AVX512}, {0xe7, EVERYTHING}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        words.xcr0 = cases[i].xcr0;
        assert_int_equal(lowgemm_x86_features(&words), cases[i].features);
    }
}

TEST(a_tier_needs_everything_that_its_compiler_flags_imply) {
    assert_int_equal(lowgemm_x86_features(&(X86Words){0}), 0);
    assert_int_equal(lowgemm_x86_features(&ALL_SET), EVERYTHING);
    assert_without(leaf1_edx, 26, 0); /* SSE2 */
    static const int sse[] = {0 /* SSE3 */, 9 /* SSSE3 */, 19 /* SSE4.1 */};
    for (size_t i = 0; i < COUNT(sse); i++) assert_without(leaf1_ecx, sse[i], CPU_SSE2);
    static const int avx[] = {12 /* FMA */, 20 /* SSE4.2 */, 23 /* POPCNT */, 28 /* AVX */,
                              29 /* F16C */};
    for (size_t i = 0; i < COUNT(avx); i++) assert_without(leaf1_ecx, avx[i], UP_TO_SSE41);
    assert_without(leaf7_ebx, 5, UP_TO_SSE41); /* AVX2 */
    static const int avx512[] = {16 /* F */, 17 /* DQ */, 30 /* BW */, 31 /* VL */};
    for (size_t i = 0; i < COUNT(avx512); i++) assert_without(leaf7_ebx, avx512[i], NO_AVX512);
    assert_without(leaf7_ecx, 11, EVERYTHING & ~CPU_AVX512VNNI);
    assert_without(leaf7_1_eax, 4, EVERYTHING & ~CPU_AVXVNNI);
}

TEST(arm_tiers_follow_the_hardware_capabilities) {
    enum { FP_ASIMD = 3, ASIMDDP = 1 << 20, I8MM = 1 << 13 };
    assert_int_equal(lowgemm_arm_features(0, 0), 0);
    assert_int_equal(lowgemm_arm_features(FP_ASIMD, 0), CPU_NEON);
    assert_int_equal(lowgemm_arm_features(FP_ASIMD | I8MM, ASIMDDP), CPU_NEON);
    assert_int_equal(lowgemm_arm_features(FP_ASIMD, I8MM), CPU_NEON);
    assert_int_equal(lowgemm_arm_features(FP_ASIMD | ASIMDDP, 0), CPU_NEON | CPU_DOTPROD);
    assert_int_equal(lowgemm_arm_features(FP_ASIMD | ASIMDDP, I8MM),
                     CPU_NEON | CPU_DOTPROD | CPU_I8MM);
}

/* Tier i of x86-64 needs feature bit i - 1, and Arm's follow on from CPU_NEON. */
static bool has_tier(unsigned features, size_t index) {
    bool arm =
        lowgemm_tier_at(1) && strcmp(lowgemm_tier_info(lowgemm_tier_at(1)).name, "neon") == 0;
    return index == 0 || features & (arm ? CPU_NEON : CPU_SSE2) << (index - 1);
}

TEST(the_choice_is_the_best_built_tier_within_the_features_and_the_cap) {
    for (unsigned features = 0; features < 2 * CPU_I8MM; features++) {
        const char *best = NULL;
        const Tier *chosen = NULL;
        for (size_t cap = 0; lowgemm_tier_at(cap); cap++) {
            TierInfo info = lowgemm_tier_info(lowgemm_tier_at(cap));
            if (info.built && has_tier(features, cap)) best = info.name;
            assert_ok(lowgemm_choose_tier(features, info.name, &chosen));
            assert_string_equal(chosen->name, best);
        }
        assert_ok(lowgemm_choose_tier(features, NULL, &chosen));
        assert_string_equal(chosen->name, best);
    }
}

/* While the upper halves of the AVX registers are in use, the caller's SSE code runs slower. */
static bool upper_halves_in_use(void) {
#if defined(__x86_64__) && defined(__GNUC__)
    unsigned features = 0, in_use, unused;
    __get_cpuid_count(13, 1, &features, &unused, &unused, &unused);
    if (features & 4) {
        __asm__ volatile("xgetbv" : "=a"(in_use), "=d"(unused) : "c"(1));
        return in_use & 0x44;
    }
#endif
    skip_because("this CPU does not tell which registers are in use");
}

static void check_upper_halves(const Case *c) {
    for (size_t rows = 1; rows <= 33; rows += 32) {
        const lowgemm_input x = random_input(c, rows);
        const lowgemm_output y = new_output(c, rows);
        const lowgemm_stages plan = plan_of(c, &x, 1);
        void *scratch = buffer(plan.scratch_bytes);
        assert_ok(lowgemm_prepare(c->weights, &x, scratch, plan.scratch_bytes, 0, 1));
        assert_true(!upper_halves_in_use());
        assert_ok(lowgemm_multiply(c->weights, scratch, plan.scratch_bytes, &y, 0, 1));
        assert_true(!upper_halves_in_use());
    }
}

TIER_TEST(no_stage_leaves_the_upper_halves_of_the_registers_in_use) {
    in_each_mode(case_of(format_named("Q4_0"), 32, 256, FILL_RANDOM), check_upper_halves);
}
