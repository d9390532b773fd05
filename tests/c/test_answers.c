/* Products whose answers are plain arithmetic, each of a kind that has gone wrong in other
 * libraries. All run in every mode, at 1 and 33 rows, with every buffer against a guard page. */
#include "bound.h"
#include "cases.h"

/* More than one strip, so that one row takes a wide tile; and more rows than gemv ever takes. */
enum { COLUMNS = 17, MANY_ROWS = 33 };
static const size_t ROW_COUNTS[] = {1, MANY_ROWS};

/* MatMulNBits weights with w = code - zero point. */
typedef struct {
    size_t n, k, bits, block_size; /* by default COLUMNS of 4 bits, in blocks of 32 */
    const float *scale;            /* by default 1 */
    int zero_point_shift;          /* from the middle of the codes' range */
    int w;
    int (*w_at)(size_t n, size_t k, size_t length); /* instead of `w` */
} Integers;

#define INTEGERS(...) case_from((Integers){__VA_ARGS__})

static void put_bits(unsigned char *bytes, size_t index, size_t bits, int value) {
    size_t shift = index * bits % 8;
    unsigned char *byte = &bytes[index * bits / 8];
    *byte = (unsigned char)((*byte & ~(((1 << bits) - 1) << shift)) | value << shift);
}

/* The padding of a last block stays all ones, which must be ignored. */
static Case case_from(Integers w) {
    w.n = w.n ? w.n : COLUMNS;
    w.bits = w.bits ? w.bits : 4;
    w.block_size = w.block_size ? w.block_size : 32;
    size_t blocks = (w.k + w.block_size - 1) / w.block_size;
    size_t row_bytes = blocks * w.block_size * w.bits / 8;
    size_t zero_point_bytes = (blocks * w.bits + 7) / 8;
    int zero_point = (1 << (w.bits - 1)) + w.zero_point_shift;
    unsigned char *codes = buffer(w.n * row_bytes);
    unsigned char *zero_points = buffer(w.n * zero_point_bytes);
    for (size_t n = 0; n < w.n; n++) {
        for (size_t k = 0; k < w.k; k++)
            put_bits(codes + n * row_bytes, k, w.bits,
                     zero_point + (w.w_at ? w.w_at(n, k, w.k) : w.w));
        for (size_t b = 0; b < blocks; b++)
            put_bits(zero_points + n * zero_point_bytes, b, w.bits, zero_point);
    }
    lowgemm_nbits source = {.struct_size = sizeof source,
                            .n = w.n,
                            .k = w.k,
                            .bits = w.bits,
                            .block_size = w.block_size,
                            .codes = codes,
                            .codes_bytes = w.n * row_bytes,
                            .scales = floats(w.n * blocks, w.scale ? *w.scale : 1),
                            .scales_bytes = w.n * blocks * sizeof(float)};
    if (w.zero_point_shift) {
        source.zero_points = zero_points;
        source.zero_points_bytes = w.n * zero_point_bytes;
        source.zero_point_type = LOWGEMM_PACKED;
    }
    lowgemm_weights *weights = NULL;
    assert_ok(lowgemm_from_nbits(&source, &weights));
    return case_with(weights);
}

/* XNNPACK weights of one unsigned code. */
static Case xnnpack_case(size_t k, size_t bits, size_t block_size, int code, float scale) {
    size_t bytes = COLUMNS * k * bits / 8;
    size_t scales = COLUMNS * (block_size ? k / block_size : 1);
    lowgemm_xnnpack source = {.struct_size = sizeof source,
                              .n = COLUMNS,
                              .k = k,
                              .bits = bits,
                              .block_size = block_size,
                              .zero_point = (size_t)1 << (bits - 1),
                              .codes = memset(buffer(bytes), bits == 4 ? code * 17 : code, bytes),
                              .codes_bytes = bytes,
                              .scales = floats(scales, scale),
                              .scales_bytes = scales * sizeof(float)};
    lowgemm_weights *weights = NULL;
    assert_ok(lowgemm_from_xnnpack(&source, &weights));
    return case_with(weights);
}

static Case ggml_case(const char *type, const void *block, size_t block_bytes, size_t n) {
    lowgemm_weights *weights = NULL;
    assert_ok(
        lowgemm_from_ggml(type, copy_of(block, n * block_bytes), n * block_bytes, n, 32, &weights));
    return case_with(weights);
}

/* Every x is `x`, and column n must be `answer` or `answers[n]`, plus its bias. */
typedef struct {
    float x;
    double answer;
    const float *answers, *bias;
    size_t threads;
} Sum;

static Sum wanted;

static void check_answer(const Case *c) {
    /* Only int8_row has a scale, x / 255, that is no exact float. */
    double tolerance = c->compute == LOWGEMM_COMPUTE_INT8_ROW ? 0x1p-22 : 0;
    for (size_t i = 0; i < COUNT(ROW_COUNTS); i++) {
        size_t rows = ROW_COUNTS[i];
        lowgemm_input x = input_of(c, rows, floats(rows * c->k, wanted.x));
        lowgemm_output y = new_output(c, rows);
        y.bias = wanted.bias;
        assert_ok(lowgemm_matmul(c->weights, &x, &y, wanted.threads ? wanted.threads : 1));
        for (size_t at = 0; at < rows * c->n; at++) {
            size_t n = at % c->n;
            double answer =
                (wanted.answers ? wanted.answers[n] : wanted.answer) + (y.bias ? y.bias[n] : 0);
            double got = ((const float *)y.data)[at];
            expect(fabs(got - answer) <= tolerance * fabs(answer),
                   "M=%zu: Y[%zu][%zu] is %.9g, not %.9g", rows, at / c->n, n, got, answer);
        }
    }
}

#define assert_answer(c, ...) (wanted = (Sum){__VA_ARGS__}, in_each_mode(c, check_answer))

static float *counting_from(float first, size_t count) {
    float *values = buffer(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = first + (float)i;
    return values;
}

/* ---- Integer sums ---- */

TIER_TEST(byte_pairs_do_not_saturate) {
    assert_answer(INTEGERS(.bits = 8, .k = 32, .w = 127), .x = 127, .answer = 516128);
}

TIER_TEST(int16_sums_are_widened_in_time) {
    Case c = INTEGERS(.bits = 2, .block_size = 256, .k = 4096, .w = 1);
    assert_answer(c, .x = 127, .answer = 520192);
    assert_answer(c, .x = -127, .answer = -520192);
}

TIER_TEST(a_zero_point_may_be_off_centre) {
    Case c = INTEGERS(.block_size = 128, .k = 128, .zero_point_shift = -8, .w = 15);
    assert_answer(c, .x = 127, .answer = 243840);
}

TIER_TEST(a_sum_may_nearly_fill_int32) {
    if (SANITIZED) skip_because("too slow under a sanitizer");
    Case c = xnnpack_case(131072, 8, 0, 0, 1);
    c.compute = LOWGEMM_COMPUTE_INT8_ROW;
    wanted = (Sum){.x = 127, .answer = -2130706432.0};
    if (is_slow())
        check_answer(&c);
    else
        in_each_mode(c, check_answer);
}

TIER_TEST(minus_128_is_never_negated) {
    assert_answer(INTEGERS(.bits = 8, .k = 32, .w = -128), .x = -127, .answer = 520192);
}

/* Rows that are already quantized can hold -128. Every weight is `w`. */
static void assert_quantized_answer(const Case *c, int value, int w) {
    size_t before = mark();
    for (size_t i = 0; i < COUNT(ROW_COUNTS); i++) {
        size_t rows = ROW_COUNTS[i], bytes = rows * sizeof(int32_t);
        lowgemm_input x = input_of(c, rows, memset(buffer(rows * c->k), value, rows * c->k));
        x.type = LOWGEMM_I8;
        x.compute = LOWGEMM_COMPUTE_INT8_ROW;
        x.row_scales = floats(rows, 1);
        x.row_zero_points = memset(buffer(bytes), 0, bytes);
        const float *y = product(c, &x, 1), answer = (float)((int)c->k * w * value);
        for (size_t at = 0; at < rows * c->n; at++)
            expect(y[at] == answer, "M=%zu, x=%d: got %.9g, not %.9g", rows, value, y[at], answer);
    }
    release(before);
}

/* Every way to split an activation into nibbles, against the largest sums that they can make. */
TIER_TEST(every_activation_is_exact_against_the_largest_code) {
    Case c = INTEGERS(.bits = 8, .k = 32, .w = 127);
    for (int value = -128; value <= 127; value++) assert_quantized_answer(&c, value, 127);
}

/* Codes of 0 are weights of -32, and eight of their products with -128 make 2^15. */
TIER_TEST(six_bit_runs_hold_the_most_negative_operands) {
    enum { BYTES = 210, SUB_SCALES = 192, SCALE = 208 };
    unsigned char *blocks = memset(buffer((size_t)COLUMNS * BYTES), 0, (size_t)COLUMNS * BYTES);
    for (size_t n = 0; n < COLUMNS; n++) {
        memset(blocks + n * BYTES + SUB_SCALES, -128, 16);
        store_element(LOWGEMM_F16, blocks + n * BYTES + SCALE, 0, 1);
    }
    lowgemm_weights *weights = NULL;
    assert_ok(lowgemm_from_ggml("Q6_K", blocks, (size_t)COLUMNS * BYTES, COLUMNS, 256, &weights));
    Case c = case_with(weights);
    assert_quantized_answer(&c, -128, -32 * -128);
    assert_quantized_answer(&c, 127, -32 * -128);
}

/* The first and last code, against the first, middle and last zero point. */
TIER_TEST(every_width_and_block_is_exact_at_its_extremes) {
    for (size_t bits = 2; bits <= 8; bits *= 2)
        for (size_t block_size = 16; block_size <= 256; block_size *= 2)
            for (int corner = 0; corner < 6; corner++) {
                int top = (1 << bits) - 1;
                int zero_point = (corner / 2 * top + 1) / 2;
                int w = corner % 2 * top - zero_point;
                if (w == 0 || is_left_to_the_plain_build()) continue;
                Case c = INTEGERS(.bits = bits, .block_size = block_size, .k = 256, .w = w,
                                  .zero_point_shift = zero_point - (top + 1) / 2);
                assert_answer(c, .x = 127, .answer = 256.0 * 127 * w);
                assert_answer(c, .x = -127, .answer = -256.0 * 127 * w);
                release(0);
            }
}

/* Rows of one value quantize without loss, so only fp32's rounding may remain. In lut that takes
 * equal codes too. */
static void check_extreme_sums(const Case *c) {
    static const float values[] = {127, -127, 127 * 0x1p17F};
    size_t rows = is_slow() ? 9 : MANY_ROWS;
    float *data = buffer(rows * c->k * sizeof *data);
    for (size_t i = 0; i < rows * c->k; i++) data[i] = values[i / c->k % COUNT(values)];
    lowgemm_input x = input_of(c, rows, data);
    const float *batch = product(c, &x, 1);
    Dense dense = dense_from(c->weights);
    double *exact = buffer(c->n * sizeof *exact);
    for (size_t row = 0; row < COUNT(values); row++) {
        double largest = exact_row(&dense, &x, row, exact);
        lowgemm_input alone = input_of(c, 1, data + row * c->k);
        const float *y = product(c, &alone, 1);
        assert_same_bytes(y, batch + row * c->n, c->n * sizeof *y);
        for (size_t n = 0; n < c->n; n++) {
            Column column = measure_column(c->source, &dense, n);
            double bound = rounding_bound(column, c->compute, largest);
            if (c->compute == LOWGEMM_COMPUTE_LUT)
                bound += quantizing_bound(column, c->compute, largest);
            expect(isfinite(bound) && fabs(y[n] - exact[n]) <= bound,
                   "x=%g: Y[%zu] is %.9g, not %.9g +- %.3g", values[row], n, y[n], exact[n], bound);
        }
    }
    free(dense.values);
}

TIER_TEST(every_class_is_exact_at_its_extremes) {
    for_each_case(36, 512, FILL_EXTREME, check_extreme_sums);
}

/* ---- Scales ---- */

TIER_TEST(zero_subnormal_and_negative_scales_are_ordinary) {
    static const float scales[] = {0, 0x1p-24F, -0.5F};
    static const float answers[] = {0, 4064 * 0x1p-24F, -2032};
    unsigned char blocks[3][18];
    memset(blocks, 0x99, sizeof blocks);
    for (size_t n = 0; n < 3; n++) store_element(LOWGEMM_F16, blocks[n], 0, scales[n]);
    assert_answer(ggml_case("Q4_0", blocks, 18, 3), .x = 127, .answers = answers);
    for (size_t bits = 2; bits <= 8; bits *= 2)
        for (size_t i = 0; i < COUNT(scales); i++)
            assert_answer(INTEGERS(.bits = bits, .k = 32, .w = 1, .scale = &scales[i]), .x = 127,
                          .answer = answers[i]);
    for (size_t i = 0; i < COUNT(scales); i++)
        assert_answer(xnnpack_case(32, 4, 32, 9, scales[i]), .x = 127, .answer = answers[i]);
    assert_answer(INTEGERS(.bits = 2, .k = 32, .w = 1, .scale = &(float){0x1p-130F}), .x = 127,
                  .answer = 4064 * 0x1p-130);
}

TIER_TEST(activation_sums_may_exceed_fp16) {
    unsigned char blocks[16][20];
    memset(blocks, 0x22, sizeof blocks);
    for (size_t n = 0; n < 16; n++) {
        store_element(LOWGEMM_F16, blocks[n], 0, 1);
        store_element(LOWGEMM_F16, blocks[n], 1, -1);
    }
    Case c = ggml_case("Q4_1", blocks, 20, 16);
    assert_answer(c, .x = 4064, .answer = 130048);
    assert_answer(c, .x = 127 * 0x1p17F, .answer = 532676608);
}

static const float TINY[] = {0, 1e-20F, 0x1p-100F, 0x1p-101F, 1e-38F, 1e-45F};

static float *half_filled(size_t rows, size_t length, float value) {
    float *data = buffer(rows * length * sizeof *data);
    for (size_t i = 0; i < rows * length; i++) data[i] = i % length < length / 2 ? value : 0;
    return data;
}

static void assert_all_between(const Case *c, const float *data, double low, double high) {
    for (size_t i = 0; i < COUNT(ROW_COUNTS); i++) {
        lowgemm_input x = input_of(c, ROW_COUNTS[i], data);
        const float *y = product(c, &x, 1);
        for (size_t at = 0; at < x.rows * c->n; at++)
            expect(low <= y[at] && y[at] <= high, "%g is outside [%g, %g]", y[at], low, high);
    }
}

/* What is not flushed to zero must be right. */
static double least_share(float tiny) {
    return tiny >= 0x1p-100F ? 0.99 : 0;
}

static void check_tiny_activations(const Case *c) {
    for (size_t i = 0; i < COUNT(TINY); i++)
        assert_all_between(c, half_filled(MANY_ROWS, c->k, TINY[i]),
                           256.0 * TINY[i] * least_share(TINY[i]), 2 * 256.0 * TINY[i]);
}

TIER_TEST(tiny_activations_stay_tiny) {
    for (size_t bits = 2; bits <= 8; bits *= 2)
        in_each_mode(
            INTEGERS(.n = 2, .bits = bits, .block_size = 1024 / bits / 2, .k = 512, .w = 1),
            check_tiny_activations);
}

static void check_tiny_weights(const Case *c) {
    double exact = 256.0 * wanted.x;
    assert_all_between(c, floats(MANY_ROWS * c->k, 1), exact * least_share(wanted.x), 2 * exact);
}

TIER_TEST(tiny_weights_stay_tiny) {
    for (size_t i = 0; i < COUNT(TINY); i++)
        for (size_t form = 0; form < 6; form++) {
            lowgemm_matrix matrix = {.struct_size = sizeof matrix,
                                     .n = 1,
                                     .k = 512,
                                     .bits = (size_t)2 << form / 2,
                                     .data = half_filled(1, 512, TINY[i]),
                                     .data_bytes = 512 * sizeof(float),
                                     .asymmetric = form % 2};
            lowgemm_weights *weights = NULL;
            assert_ok(lowgemm_quantize(&matrix, &weights));
            wanted.x = TINY[i];
            in_each_mode(case_with(weights), check_tiny_weights);
        }
}

static int all_but_the_first(size_t n, size_t k, size_t length) {
    (void)n, (void)length;
    return k > 0;
}

TIER_TEST(an_outlier_erases_its_block_in_int8_only) {
    Case c = INTEGERS(.k = 32, .w_at = all_but_the_first);
    float *data = floats(MANY_ROWS * c.k, 3);
    for (size_t row = 0; row < MANY_ROWS; row++) data[row * c.k] = 1016;
    assert_all_between(&c, data, 0, 0);
    c.compute = LOWGEMM_COMPUTE_INT16;
    assert_all_between(&c, data, 0.99 * 93, 1.01 * 93);
    c.compute = LOWGEMM_COMPUTE_FP32;
    assert_all_between(&c, data, 93, 93);
}

/* ---- Options and shapes ---- */

TIER_TEST(the_bias_reaches_its_own_column) {
    Case c = INTEGERS(.bits = 2, .n = 256, .k = 128, .w = 1);
    for (size_t threads = 1; threads <= 4; threads += 3)
        assert_answer(c, .x = 127, .answer = 16256, .bias = counting_from(1, 256),
                      .threads = threads);
}

TIER_TEST(long_blocks_keep_their_scales) {
    assert_answer(xnnpack_case(1024, 4, 512, 11, 0.25F), .x = 127, .answer = 97536);
    /* A prime number of 32s has no larger activation block. */
    assert_answer(xnnpack_case(704, 4, 352, 11, 0.25F), .x = 127, .answer = 67056);
}

static int in_the_last_32(size_t n, size_t k, size_t length) {
    (void)n;
    return k + 32 >= length;
}

TIER_TEST(leftover_blocks_count) {
    static const size_t lengths[] = {32, 96, 160, 576, 2880};
    for (size_t i = 0; i < COUNT(lengths); i++)
        for (size_t bits = 2; bits <= 8; bits *= 2) {
            if (bits != 4 && is_slow()) continue;
            assert_answer(INTEGERS(.bits = bits, .k = lengths[i], .w_at = in_the_last_32), .x = 127,
                          .answer = 4064);
            release(0);
        }
}

TIER_TEST(the_last_column_is_not_overrun) {
    static const size_t widths[] = {1, 15, 17, 24, 31, 47, 49, 65};
    for (size_t i = 0; i < COUNT(widths); i++)
        for (size_t bits = 2; bits <= 8; bits *= 2)
            assert_answer(INTEGERS(.bits = bits, .n = widths[i], .k = 32, .w = 1), .x = 127,
                          .answer = 4064, .bias = counting_from(0, widths[i]));
}

static void check_offset_buffers(const Case *c) {
    for (size_t i = 0; i < COUNT(ROW_COUNTS); i++) {
        size_t rows = ROW_COUNTS[i];
        lowgemm_input x = input_of(c, rows, floats(rows * c->k + 16, 127) + 1);
        float *data = floats(rows * c->n + 16, NAN) + 1;
        lowgemm_output y = {.struct_size = sizeof y, .data = data};
        assert_ok(lowgemm_matmul(c->weights, &x, &y, 1));
        for (size_t at = 0; at < rows * c->n; at++)
            expect(fabsf(data[at] - 12192) < 0.002F, "got %.9g", data[at]);
    }
}

TIER_TEST(no_alignment_is_assumed) {
    static const size_t offsets[] = {1, 2, 18};
    for (size_t i = 0; i < COUNT(offsets); i++) {
        unsigned char *blocks = (unsigned char *)buffer(1024) + offsets[i];
        memset(blocks, 0x99, 48 * 18);
        for (size_t b = 0; b < 48; b++) store_element(LOWGEMM_F16, blocks + b * 18, 0, 1);
        lowgemm_weights *weights = NULL;
        assert_ok(lowgemm_from_ggml("Q4_0", blocks, 48 * 18, 16, 96, &weights));
        in_each_mode(case_with(weights), check_offset_buffers);
    }
}

static int by_column(size_t n, size_t k, size_t length) {
    (void)k, (void)length;
    return (int)(n % 16) - 8;
}

/* Products this small use few of the threads, so test_stages.c forces the same part counts. */
TIER_TEST(any_thread_count_covers_the_output) {
    static const size_t widths[] = {8, 40, 128};
    static const size_t threads[] = {1, 3, 26, 65, 129};
    float answers[128];
    for (size_t n = 0; n < 128; n++) answers[n] = 32512.0F * (float)by_column(n, 0, 0);
    for (size_t i = 0; i < COUNT(widths); i++) {
        Case c = INTEGERS(.n = widths[i], .k = 256, .w_at = by_column);
        for (size_t j = 0; j < COUNT(threads); j++)
            if (!is_left_to_the_plain_build())
                assert_answer(c, .x = 127, .answers = answers, .threads = threads[j]);
    }
}
