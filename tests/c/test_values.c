/* Non-finite numbers, the clamp, rows that are already quantized, and the floating-point state. */
#include "bound.h"
#include "cases.h"

#include <fenv.h>
#include <omp.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

static const float NON_FINITE[] = {NAN, INFINITY, -INFINITY};

static lowgemm_output clamped_output(const Case *c, size_t rows, float limit) {
    lowgemm_output y = new_output(c, rows);
    y.clamp = true;
    y.min = -limit;
    y.max = limit;
    return y;
}

static void assert_non_finite(const lowgemm_output *y, size_t first, size_t count, size_t step) {
    for (size_t i = 0; i < count; i++) {
        float value = load_element(y->type, y->data, first + i * step);
        expect(!isfinite(value), "element %zu is a plausible %g", first + i * step, value);
    }
}

/* Every other row gets one bad value: at the first k, the last, and then anywhere. */
static void check_non_finite_rows(const Case *c, size_t rows, lowgemm_type type, bool clamp) {
    void *data = buffer(rows * c->k * element_bytes(type));
    for (size_t i = 0; i < rows * c->k; i++) store_element(type, data, i, random_normal(&seeded));
    lowgemm_input x = input_of(c, rows, data);
    lowgemm_output clean = clamp ? clamped_output(c, rows, 0.01F) : new_output(c, rows);
    lowgemm_output y = clean;
    x.type = clean.type = y.type = type;
    y.data = memset(buffer(rows * c->n * sizeof(float)), 0, rows * c->n * sizeof(float));
    assert_ok(lowgemm_matmul(c->weights, &x, &clean, 1));

    for (size_t row = 0; row < rows; row += 2) {
        size_t k = row == 2 ? 0 : row == 4 ? c->k - 1 : random_below(&seeded, c->k);
        store_element(type, data, row * c->k + k, NON_FINITE[random_below(&seeded, 3)]);
    }
    assert_ok(lowgemm_matmul(c->weights, &x, &y, 1));
    size_t row_bytes = c->n * element_bytes(type);
    for (size_t row = 0; row < rows; row += 2) assert_non_finite(&y, row * c->n, c->n, 1);
    for (size_t at = row_bytes; at < rows * row_bytes; at += 2 * row_bytes)
        assert_same_bytes((char *)y.data + at, (char *)clean.data + at, row_bytes);
}

static void check_non_finite_activations(const Case *c) {
    for (size_t type = 0; type < FLOAT_TYPES; type++) {
        bool clamp = random_below(&seeded, 2);
        check_non_finite_rows(c, 1 + type, (lowgemm_type)type, clamp);
        if (type == LOWGEMM_F32 || !is_slow())
            check_non_finite_rows(c, 27, (lowgemm_type)type, !clamp);
    }
}

/* FILL_ODD has scales of zero, which must not hide the row either. */
TIER_TEST(a_non_finite_activation_spoils_its_row_and_no_other) {
    for_each_case(15, 290, FILL_ODD, check_non_finite_activations);
}

static void check_every_position(const Case *c) {
    float *data = floats(c->k * c->k, 1);
    for (size_t i = 0; i < COUNT(NON_FINITE); i++) {
        for (size_t k = 0; k < c->k; k++) data[k * c->k + k] = NON_FINITE[i];
        lowgemm_input x = input_of(c, c->k, data);
        lowgemm_output y = clamped_output(c, c->k, 1);
        memset(y.data, 0, c->k * c->n * sizeof(float));
        assert_ok(lowgemm_matmul(c->weights, &x, &y, 1));
        assert_non_finite(&y, 0, c->k * c->n, 1);
    }
}

TIER_TEST(no_lane_drops_a_non_finite_activation) {
    static const char *const names[] = {"nbits2-16", "nbits2-32", "nbits2-128"};
    for (size_t i = 0; i < COUNT(names); i++)
        in_each_mode(case_of(format_named(names[i]), 1, 135, FILL_RANDOM), check_every_position);
}

enum { BAD_COLUMN = 5 };

/* Packs the case's source with one scale replaced. NULL if its scales are always finite. */
static const lowgemm_weights *with_bad_scale(const Case *c, float value) {
    Source source = *c->source;
    const Format *format = source.format;
    if (format->family != FAMILY_GGML) {
        size_t blocks = source.scales.bytes / element_bytes(format->scale_type) / c->n;
        source.scales.data = copy_of(source.scales.data, source.scales.bytes);
        store_element(format->scale_type, source.scales.data, (BAD_COLUMN + 1) * blocks - 1, value);
    } else if (format->ggml.scale_bytes == 2) {
        source.codes.data = copy_of(source.codes.data, source.codes.bytes);
        unsigned char *block = source.codes.data + BAD_COLUMN * (source.codes.bytes / c->n);
        store_ggml_scale(format->ggml, block, random_below(&seeded, format->ggml.scale_count),
                         value);
    } else {
        return NULL;
    }
    lowgemm_weights *weights = NULL;
    assert_ok(source_pack(&source, &weights));
    return keep(weights);
}

static void check_non_finite_scale(const Case *c) {
    const lowgemm_weights *spoiled = with_bad_scale(c, NON_FINITE[random_below(&seeded, 3)]);
    for (size_t rows = 1; spoiled && rows <= 27; rows += 13) {
        lowgemm_input x = random_input(c, rows);
        memset((float *)x.data + c->k, 0, rows > 1 ? c->k * sizeof(float) : 0);
        lowgemm_output clean = clamped_output(c, rows, 1);
        lowgemm_output y = clamped_output(c, rows, 1);
        assert_ok(lowgemm_matmul(c->weights, &x, &clean, 1));
        assert_ok(lowgemm_matmul(spoiled, &x, &y, 1));
        assert_non_finite(&y, BAD_COLUMN, rows, c->n);
        for (size_t at = BAD_COLUMN; at < rows * c->n; at += c->n)
            ((float *)y.data)[at] = ((float *)clean.data)[at];
        assert_same_bytes(y.data, clean.data, rows * c->n * sizeof(float));
    }
}

TIER_TEST(a_non_finite_scale_spoils_its_column_and_no_other) {
    for_each_case(16, 250, FILL_RANDOM, check_non_finite_scale);
}

static void check_epilogue(const Case *c) {
    for (size_t rows = 1; rows <= 27; rows += 13) {
        lowgemm_input x = random_input(c, rows);
        const float *plain = product(c, &x, 1);
        float limit = fabsf(plain[0]);
        float *bias = buffer(c->n * sizeof *bias);
        for (size_t n = 0; n < c->n; n++) bias[n] = limit * random_normal(&seeded);
        bias[c->n - 1] = -INFINITY;
        lowgemm_output y = clamped_output(c, rows, limit);
        y.bias = bias;
        assert_ok(lowgemm_matmul(c->weights, &x, &y, 1));
        for (size_t at = 0; at < rows * c->n; at++) {
            float sum = plain[at] + bias[at % c->n];
            float answer = isinf(sum) ? sum : fminf(fmaxf(sum, -limit), limit);
            float got = ((const float *)y.data)[at];
            expect(got == answer, "element %zu is %.9g, not %.9g", at, got, answer);
        }
    }
}

TIER_TEST(the_clamp_follows_the_bias_and_passes_infinities) {
    for_each_case(21, 64, FILL_RANDOM, check_epilogue);
}

/* Such rows lose nothing more, so only fp32's rounding may remain. */
static void check_quantized_rows(const Case *c) {
    enum { ROWS = 11 };
    if (c->compute != LOWGEMM_COMPUTE_INT8_ROW) return;
    int8_t *codes = buffer(ROWS * c->k);
    float *scales = floats(ROWS, 0.25F);
    int32_t *zero_points = buffer(ROWS * sizeof *zero_points);
    random_bytes(&seeded, codes, ROWS * c->k);
    for (size_t row = 0; row < ROWS; row++)
        zero_points[row] = (int32_t)random_below(&seeded, 256) - 128;
    memset(codes, -128, c->k);
    memset(codes + c->k, 127, c->k);
    zero_points[0] = 127;
    zero_points[1] = -128;
    scales[2] = -3;
    scales[3] = 0;
    scales[ROWS - 1] = NAN;

    lowgemm_input x = input_of(c, ROWS, NULL);
    x.data = codes;
    x.type = LOWGEMM_I8;
    x.row_scales = scales;
    x.row_zero_points = zero_points;
    const float *y = product(c, &x, 1);
    Dense dense = dense_from(c->weights);
    double *exact = buffer(ROWS * c->n * sizeof *exact);
    for (size_t row = 0; row < ROWS; row++) exact_row(&dense, &x, row, exact + row * c->n);
    for (size_t n = 0; n < c->n; n++) {
        Column column = measure_column(c->source, &dense, n);
        for (size_t row = 0, at = n; row < ROWS; row++, at += c->n) {
            double bound = rounding_bound(column, c->compute, 255 * fabsf(scales[row]));
            expect(isnan(scales[row]) ? isnan(y[at]) : fabs(y[at] - exact[at]) <= bound,
                   "Y[%zu][%zu] is %.9g, not %.9g +- %.3g", row, n, y[at], exact[at], bound);
        }
    }
    free(dense.values);
    x.rows = 1;
    assert_same_bytes(product(c, &x, 1), y, c->n * sizeof *y);
}

TIER_TEST(quantized_rows_are_taken_as_they_are) {
    for_each_case(19, 300, FILL_RANDOM, check_quantized_rows);
    for_each_case(19, 512, FILL_EXTREME, check_quantized_rows);
}

/* ---- The floating-point state ---- */

/* Flush-to-zero, rounding upward and, on x86-64, a trap for every exception but inexact. */
#ifdef __x86_64__
enum { ODD_STATE = 0x8040 | 0x4000 | 0x1000 };
#define get_state() _mm_getcsr()
#define set_state(bits) _mm_setcsr(bits)
#else
enum { ODD_STATE = 1 << 24 | 1 << 22 };
static unsigned get_state(void) {
    uint64_t bits;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return (unsigned)bits;
}
#define set_state(bits) __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)(bits)))
#endif

#define assert_ok_in_odd_state(call)                                                               \
    do {                                                                                           \
        unsigned usual = get_state();                                                              \
        feclearexcept(FE_ALL_EXCEPT);                                                              \
        set_state(ODD_STATE);                                                                      \
        lowgemm_status status = (call);                                                            \
        unsigned after = get_state();                                                              \
        int flags = fetestexcept(FE_ALL_EXCEPT);                                                   \
        set_state(usual);                                                                          \
        assert_ok(status);                                                                         \
        expect(after == ODD_STATE && !flags, "left the state %#x, flags %#x", after, flags);       \
    } while (0)

static void assert_same_weights(const Case *c, const lowgemm_weights *other) {
    size_t bytes = c->n * c->k * sizeof(float);
    float *usual_values = buffer(bytes);
    float *values = buffer(bytes);
    assert_ok(lowgemm_dequantize(c->weights, usual_values, bytes));
    assert_ok_in_odd_state(lowgemm_dequantize(other, values, bytes));
    assert_same_bytes(values, usual_values, bytes);
}

/* Rows that are ordinary, that give subnormal results, and that are subnormal themselves. */
static void assert_same_product(const Case *c, const lowgemm_weights *other, size_t threads) {
    static const float sizes[] = {1, 0x1p-98F, 0x1p-130F};
    size_t rows = threads > 1 ? 64 : COUNT(sizes);
    lowgemm_input x = random_input(c, rows);
    for (size_t i = 0; i < rows * c->k; i++) ((float *)x.data)[i] *= sizes[i / c->k % COUNT(sizes)];
    lowgemm_output y = new_output(c, rows);
    assert_ok_in_odd_state(lowgemm_matmul(other, &x, &y, threads));
    assert_same_bytes(y.data, product(c, &x, 1), rows * c->n * sizeof(float));

    lowgemm_stages stages = {.struct_size = sizeof stages};
    assert_ok_in_odd_state(lowgemm_plan(other, &x, threads, &stages));
    void *scratch = buffer(stages.scratch_bytes);
    lowgemm_output staged = new_output(c, rows);
    assert_ok_in_odd_state(lowgemm_prepare(other, &x, scratch, stages.scratch_bytes, 0, 1));
    assert_ok_in_odd_state(lowgemm_multiply(other, scratch, stages.scratch_bytes, &staged, 0, 1));
    assert_same_bytes(staged.data, y.data, rows * c->n * sizeof(float));
}

static void check_float_state(const Case *c) {
    lowgemm_weights *weights = NULL;
    assert_ok_in_odd_state(source_pack(c->source, &weights));
    assert_same_weights(c, keep(weights));
    assert_same_product(c, weights, 1);
}

static void set_state_of_worker(unsigned state) {
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() > 0) set_state(state);
}

TIER_TEST(the_callers_float_state_changes_nothing_and_is_kept) {
    for_each_case(5, 64, FILL_ODD, check_float_state);
    Case c = case_of(format_named("Q4_0"), 256, 512, FILL_ODD);
    assert_same_product(&c, c.weights, 2);
    /* Other users of OpenMP may leave its workers in any state. */
    set_state_of_worker(ODD_STATE);
    assert_same_product(&c, c.weights, 2);
    set_state_of_worker(get_state());
}

static void check_subnormal_weights(const Case *c) {
    assert_same_product(c, c->weights, 1);
}

TIER_TEST(the_quantizer_ignores_the_callers_float_state) {
    enum { N = 4, K = 64 };
    float *data = floats(N * K, 0);
    for (size_t i = 0; i < N * K; i++) data[i] = random_normal(&seeded) * (i < K ? 1 : 0x1p-126F);
    for (int asymmetric = 0; asymmetric < 2; asymmetric++) {
        lowgemm_matrix matrix = {.struct_size = sizeof matrix,
                                 .n = N,
                                 .k = K,
                                 .bits = 2,
                                 .data = data,
                                 .data_bytes = N * K * sizeof *data,
                                 .asymmetric = asymmetric};
        lowgemm_weights *weights = NULL;
        assert_ok(lowgemm_quantize(&matrix, &weights));
        Case c = case_with(weights);
        assert_ok_in_odd_state(lowgemm_quantize(&matrix, &weights));
        assert_same_weights(&c, keep(weights));
        in_each_mode(c, check_subnormal_weights);
    }
}
