/* Packing loses nothing, and export gives standard tensors back. */
#include "cases.h"

static int bits_at(const unsigned char *bytes, size_t index, size_t bits) {
    return bytes[index * bits / 8] >> index * bits % 8 & ((1 << bits) - 1);
}

/* The formats' definitions, for the two families that have no package to serve as a reference. */
static float defined_weight(const Source *source, size_t n, size_t k) {
    const Format *format = source->format;
    size_t blocks = source->scales.bytes / element_bytes(format->scale_type) / source->n;
    size_t block = format->block_size ? k / format->block_size : 0;
    if (format->g_idx) block = (size_t)((const int32_t *)source->g_idx.data)[k];
    int middle = 1 << (format->bits - 1);
    int code = bits_at(source->codes.data + n * (source->codes.bytes / source->n), k, format->bits);
    if (format->family == FAMILY_XNNPACK && !format->zero_points) code ^= middle;

    const Tensor *zero_points = &source->zero_points;
    float zero_point = (float)middle;
    if (zero_points->data && format->zero_point_type == LOWGEMM_PACKED)
        zero_point = (float)bits_at(zero_points->data + n * (zero_points->bytes / source->n), block,
                                    format->bits);
    else if (zero_points->data)
        zero_point = load_element(format->zero_point_type, zero_points->data, n * blocks + block);
    return ((float)code - zero_point) *
           load_element(format->scale_type, source->scales.data, n * blocks + block);
}

static float *values_of(const Case *c) {
    float *values = buffer(c->n * c->k * sizeof *values);
    assert_ok(lowgemm_dequantize(c->weights, values, c->n * c->k * sizeof *values));
    return values;
}

TEST(tensors_dequantize_as_they_are_defined) {
    for (size_t i = 0; format_at(i); i++) {
        if (format_at(i)->family == FAMILY_GGML || is_left_to_the_plain_build()) continue;
        Case c = case_of(format_at(i), 18, 257 + random_below(&seeded, 300), FILL_ODD);
        const float *values = values_of(&c);
        for (size_t at = 0; at < c.n * c.k; at++) {
            float defined = defined_weight(c.source, at / c.k, at % c.k);
            expect(values[at] == defined, "weight %zu is %.9g, not %.9g", at, values[at], defined);
        }
        release(0);
    }
}

static lowgemm_nbits exported(const Case *c) {
    lowgemm_nbits tensors = {.struct_size = sizeof tensors};
    assert_ok(lowgemm_nbits_layout(c->weights, &tensors));
    expect(!tensors.codes && !tensors.scales && !tensors.zero_points && !tensors.g_idx,
           "the layout has a pointer");
    void *codes = buffer(tensors.codes_bytes);
    void *scales = buffer(tensors.scales_bytes);
    void *zero_points = tensors.zero_points_bytes ? buffer(tensors.zero_points_bytes) : NULL;
    assert_ok(lowgemm_to_nbits(c->weights, codes, tensors.codes_bytes, scales, tensors.scales_bytes,
                               zero_points, tensors.zero_points_bytes));
    tensors.codes = codes;
    tensors.scales = scales;
    tensors.zero_points = zero_points;
    return tensors;
}

static void assert_round_trip(const Case *c) {
    lowgemm_nbits tensors = exported(c);
    lowgemm_weights *weights = NULL;
    assert_ok(lowgemm_from_nbits(&tensors, &weights));
    Case again = case_with(weights);
    assert_same_bytes(values_of(&again), values_of(c), c->n * c->k * sizeof(float));
    lowgemm_input x = random_input(c, 1);
    assert_same_bytes(product(&again, &x, 1), product(c, &x, 1), c->n * sizeof(float));
}

static bool must_export(const Format *format) {
    if (format->family == FAMILY_NBITS) return !format->g_idx;
    return strcmp(format->name, "Q4_0") == 0 || strcmp(format->name, "Q8_0") == 0;
}

TEST(an_export_loads_back_to_the_same_bits_or_is_refused) {
    for (size_t i = 0; format_at(i); i++) {
        if (format_at(i)->family == FAMILY_NBITS && is_left_to_the_plain_build()) continue;
        Case c = case_of(format_at(i), 17, 1 + random_below(&seeded, 600), FILL_ODD);
        lowgemm_nbits layout = {.struct_size = sizeof layout};
        if (must_export(format_at(i)) || lowgemm_nbits_layout(c.weights, &layout) == LOWGEMM_OK) {
            assert_round_trip(&c);
        } else {
            void *out = buffer(16);
            assert_refused(lowgemm_nbits_layout(c.weights, &layout), LOWGEMM_UNSUPPORTED,
                           "weights");
            assert_refused(lowgemm_to_nbits(c.weights, out, 16, out, 16, NULL, 0),
                           LOWGEMM_UNSUPPORTED, "weights");
            assert_int_equal(layout.n, 0);
            assert_untouched(out, 16);
        }
        release(0);
    }
}

TEST(whole_blocks_export_to_the_bytes_that_came_in) {
    for (size_t i = 0; format_at(i); i++) {
        const Format *format = format_at(i);
        if (format->family != FAMILY_NBITS || format->g_idx) continue;
        Case c = case_of(format, 3, 1024, FILL_ODD);
        lowgemm_nbits tensors = exported(&c);
        assert_int_equal(tensors.scale_type, format->scale_type);
        assert_int_equal(tensors.zero_points_bytes, c.source->zero_points.bytes);
        assert_same_bytes(tensors.codes, c.source->codes.data, c.source->codes.bytes);
        assert_same_bytes(tensors.scales, c.source->scales.data, c.source->scales.bytes);
        if (tensors.zero_points)
            assert_same_bytes(tensors.zero_points, c.source->zero_points.data,
                              tensors.zero_points_bytes);
        release(0);
    }
}

static Case quantized(lowgemm_matrix matrix) {
    matrix.struct_size = sizeof matrix;
    lowgemm_weights *weights = NULL;
    assert_ok(lowgemm_quantize(&matrix, &weights));
    return case_with(weights);
}

/* The gaps between the rows hold NaN, which the quantizer would refuse if it read them. */
static void check_quantizer(lowgemm_matrix matrix, float size) {
    size_t count = matrix.n * matrix.k;
    float *dense = buffer(count * sizeof *dense);
    matrix.data_bytes = ((matrix.n - 1) * matrix.stride + matrix.k) * element_bytes(matrix.type);
    void *data = buffer(matrix.data_bytes + 1);
    for (size_t at = 0; at < count; at++) {
        size_t index = at / matrix.k * matrix.stride + at % matrix.k;
        float value = random_normal(&seeded) / 2.5F;
        store_element(matrix.type, data, index, size * (at < matrix.k ? fabsf(value) : value));
        dense[at] = load_element(matrix.type, data, index);
    }
    matrix.data = data;
    Case c = quantized(matrix);
    const float *values = values_of(&c);
    double step = 2.0 * size / ((1 << matrix.bits) - 1);
    double squares = 0;
    for (size_t at = 0; at < count; at++) squares += pow((double)values[at] - dense[at], 2);
    double error = sqrt(squares / (double)count);
    expect(error <= step / 3, "the error is %g, with steps of %g", error, step);
    assert_round_trip(&c);

    matrix.data = dense;
    matrix.data_bytes = count * sizeof *dense;
    matrix.stride = 0;
    matrix.type = LOWGEMM_F32;
    Case clean = quantized(matrix);
    assert_same_bytes(values, values_of(&clean), count * sizeof *values);
}

TEST(the_quantizer_takes_any_type_stride_alignment_and_finite_size) {
    for (size_t bits = 2; bits <= 8; bits *= 2)
        for (size_t block_size = 16; block_size <= 256; block_size *= 2)
            for (size_t form = 0; form < 2 * FLOAT_TYPES; form++) {
                lowgemm_matrix matrix = {.n = 3,
                                         .k = 300,
                                         .bits = bits,
                                         .block_size = block_size,
                                         .stride = 307,
                                         .type = (lowgemm_type)(form / 2),
                                         .asymmetric = form % 2};
                note("%zu bits, block %zu, form %zu", bits, block_size, form);
                check_quantizer(matrix, 1);
                check_quantizer(matrix, matrix.type == LOWGEMM_F16 ? 65504 : 3e38F);
                release(0);
            }
}

TIER_TEST(any_rows_read_back_as_they_do_among_all) {
    for (size_t i = 0; typical_format(i); i++) {
        const Case c = case_of(typical_format(i), 37, 300, FILL_ODD);
        const size_t row_bytes = c.k * sizeof(float);
        float *all = floats(c.n * c.k, 0), *some = buffer(20 * row_bytes);
        assert_ok(lowgemm_dequantize(c.weights, all, c.n * row_bytes));
        assert_invalid(lowgemm_dequantize_rows(c.weights, 18, 20, some, 20 * row_bytes), "rows");
        assert_invalid(lowgemm_dequantize_rows(c.weights, SIZE_MAX, 2, some, 2 * row_bytes),
                       "rows");
        assert_invalid(lowgemm_dequantize_rows(c.weights, 0, 19, some, 20 * row_bytes),
                       "values_bytes");
        assert_ok(lowgemm_dequantize_rows(c.weights, 37, 0, NULL, 0));
        assert_untouched(some, 20 * row_bytes);
        assert_ok(lowgemm_dequantize_rows(c.weights, 17, 20, some, 20 * row_bytes));
        assert_same_bytes(some, all + 17 * c.k, 20 * row_bytes);
        release(0);
    }
}

/* TQ1_0 has several bytes for the same digits, and NVFP4 for the same scale, so random ones come
 * back as others of their kind. */
TIER_TEST(gguf_blocks_come_back_byte_for_byte) {
    for (size_t i = 0; lowgemm_ggml_type(i); i++) {
        const char *type = lowgemm_ggml_type(i);
        const Case c = case_of(format_named(type), 37, 300, FILL_ODD);
        const size_t bytes = c.source->codes.bytes, row_bytes = bytes / c.n;
        uint8_t *all = buffer(bytes), *some = buffer(20 * row_bytes);
        assert_ok(lowgemm_to_ggml(c.weights, 0, c.n, all, bytes));
        if (strcmp(type, "TQ1_0") != 0 && strcmp(type, "NVFP4") != 0)
            assert_same_bytes(all, c.source->codes.data, bytes);
        assert_invalid(lowgemm_to_ggml(c.weights, 18, 20, some, 20 * row_bytes), "rows");
        assert_invalid(lowgemm_to_ggml(c.weights, 0, 19, some, 20 * row_bytes), "data_bytes");
        assert_untouched(some, 20 * row_bytes);
        assert_ok(lowgemm_to_ggml(c.weights, 17, 20, some, 20 * row_bytes));
        assert_same_bytes(some, all + 17 * row_bytes, 20 * row_bytes);

        lowgemm_weights *weights = NULL;
        assert_ok(lowgemm_from_ggml(type, all, bytes, c.n, c.k, &weights));
        const Case again = case_with(weights);
        const lowgemm_input x = random_input(&c, 1);
        assert_same_bytes(product(&again, &x, 1), product(&c, &x, 1), c.n * sizeof(float));
        release(0);
    }
}

TEST(other_weights_have_no_gguf_blocks) {
    const Case c = case_of(format_named("nbits4-32"), 1, 32, FILL_RANDOM);
    assert_refused(lowgemm_to_ggml(c.weights, 0, 1, buffer(18), 18), LOWGEMM_UNSUPPORTED, "GGUF");
}
