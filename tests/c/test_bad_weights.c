/* Bad arguments to the calls that make and read weights: a status, a message that names the
 * argument, and no output. The tensors lie on an unreadable page, so a read before the refusal
 * would crash. */
#include "cases.h"

enum { N = 32, K = 256 };

/* `call` must refuse `valid` once `change` has been applied to its copy, `s`. */
#define assert_source_refused(call, valid, change, status, words)                                  \
    do {                                                                                           \
        __typeof__(valid) s = (valid);                                                             \
        lowgemm_weights **weights = buffer(sizeof(void *));                                        \
        change;                                                                                    \
        assert_refused(call(&s, weights), LOWGEMM_##status, words);                                \
        assert_untouched(weights, sizeof(void *));                                                 \
    } while (0)

/* What all three source structs have in common. */
#define assert_shapes_are_checked(refuses)                                                         \
    refuses(s.n = 0, INVALID, "n: expected 1 to 268435456, got 0");                                \
    refuses(s.k = 0, INVALID, "k: expected 1 to 16777216, got 0");                                 \
    refuses(s.n = (1 << 28) + 1, INVALID, "n:");                                                   \
    refuses(s.k = (1 << 24) + 1, INVALID, "k:");                                                   \
    refuses(s.n = N + ((size_t)1 << 62), INVALID, "n:"); /* the byte counts wrap to the same */    \
    refuses(s.k = SIZE_MAX, INVALID, "k:");                                                        \
    refuses((s.n = 1 << 20, s.k = 1 << 21), INVALID, "n * k");                                     \
    refuses(s.bits = 3, UNSUPPORTED, "bits");                                                      \
    refuses(s.bits = 4 + ((size_t)1 << 32), UNSUPPORTED, "bits");                                  \
    refuses(s.block_size = 8, UNSUPPORTED, "block_size");                                          \
    refuses(s.block_size = 48, UNSUPPORTED, "block_size");                                         \
    refuses(s.block_size = 512, UNSUPPORTED, "block_size");                                        \
    refuses(s.block_size = 32 + ((size_t)1 << 32), UNSUPPORTED, "block_size")

#define assert_tensors_are_checked(refuses)                                                        \
    refuses(s.codes = NULL, INVALID, "codes");                                                     \
    refuses(s.codes_bytes = 4095, INVALID, "codes_bytes: expected 4096, got 4095");                \
    refuses(s.codes_bytes = 4097, INVALID, "codes_bytes");                                         \
    refuses(s.scales = NULL, INVALID, "scales");                                                   \
    refuses(s.scales_bytes -= 4, INVALID, "scales_bytes");                                         \
    refuses(s.scale_type = LOWGEMM_F16, INVALID, "scales_bytes");                                  \
    refuses(s.scale_type = LOWGEMM_I8, INVALID, "scale_type");                                     \
    refuses(s.scale_type = (lowgemm_type)99, INVALID, "scale_type")

#define TENSORS(data)                                                                              \
    .n = N, .k = K, .block_size = 32, .codes = (data), .codes_bytes = N * K / 2, .scales = (data), \
    .scales_bytes = N * K / 32 * sizeof(float)

TEST(from_nbits_refuses_bad_sources) {
    const void *unreadable = buffer(0);
    lowgemm_nbits valid = {.struct_size = sizeof valid, TENSORS(unreadable)};
#define nbits_refuses(...) assert_source_refused(lowgemm_from_nbits, valid, __VA_ARGS__)
    assert_shapes_are_checked(nbits_refuses);
    assert_tensors_are_checked(nbits_refuses);
    nbits_refuses(s.zero_points = unreadable, INVALID, "zero_points_bytes");
    nbits_refuses(s.g_idx = unreadable, INVALID, "g_idx_bytes");
    nbits_refuses(s.g_idx_bytes = K * sizeof(int32_t), INVALID, "g_idx");
    assert_invalid(lowgemm_from_nbits(&valid, NULL), "weights");
    assert_invalid(lowgemm_from_nbits(NULL, buffer(sizeof(void *))), "source");

    valid.zero_points = unreadable;
    valid.zero_points_bytes = valid.scales_bytes;
    nbits_refuses(s.zero_points = NULL, INVALID, "zero_points");
    nbits_refuses(s.zero_point_type = LOWGEMM_PACKED, INVALID, "zero_points_bytes: expected 128");
    nbits_refuses(s.zero_point_type = LOWGEMM_I8, INVALID, "zero_point_type");
}

TEST(from_nbits_refuses_groups_that_are_not_whole_blocks) {
    int32_t *groups = buffer(K * sizeof *groups);
    for (int32_t k = 0; k < K; k++) groups[k] = k % 8;
    lowgemm_nbits valid = {.struct_size = sizeof valid,
                           TENSORS(buffer(0)),
                           .g_idx = groups,
                           .g_idx_bytes = K * sizeof *groups};
    nbits_refuses(groups[K - 1] = 8, INVALID, "g_idx[255]");
    nbits_refuses(groups[K - 1] = -1, INVALID, "got -1");
    nbits_refuses(groups[K - 1] = 0, UNSUPPORTED, "g_idx");
}

TEST(from_xnnpack_refuses_bad_sources) {
    lowgemm_xnnpack valid = {.struct_size = sizeof valid, TENSORS(buffer(0))};
#define xnnpack_refuses(...) assert_source_refused(lowgemm_from_xnnpack, valid, __VA_ARGS__)
    assert_shapes_are_checked(xnnpack_refuses);
    assert_tensors_are_checked(xnnpack_refuses);
    xnnpack_refuses(s.bits = 2, UNSUPPORTED, "bits");
    xnnpack_refuses(s.block_size = 96, UNSUPPORTED, "block_size");
    xnnpack_refuses(s.block_size = 0, INVALID, "scales_bytes");
    xnnpack_refuses(s.zero_point = 7, UNSUPPORTED, "zero_point");
    xnnpack_refuses(s.zero_point = 128, UNSUPPORTED, "zero_point");
    assert_invalid(lowgemm_from_xnnpack(&valid, NULL), "weights");
    assert_invalid(lowgemm_from_xnnpack(NULL, buffer(sizeof(void *))), "source");
}

#define matrix_refuses(...) assert_source_refused(lowgemm_quantize, valid, __VA_ARGS__)

TEST(quantize_refuses_bad_sources) {
    size_t bytes = N * K * sizeof(float);
    lowgemm_matrix valid = {
        .struct_size = sizeof valid, .n = N, .k = K, .data = buffer(0), .data_bytes = bytes};
    assert_shapes_are_checked(matrix_refuses);
    matrix_refuses(s.data = NULL, INVALID, "data");
    matrix_refuses(s.data_bytes--, INVALID, "data_bytes: expected at least");
    matrix_refuses(s.stride = K - 1, INVALID, "stride");
    matrix_refuses(s.stride = K + 1, INVALID, "data_bytes");
    matrix_refuses(s.stride = K + ((size_t)1 << 62), INVALID, "stride");
    matrix_refuses(s.type = LOWGEMM_I8, INVALID, "type");
    assert_invalid(lowgemm_quantize(&valid, NULL), "weights");
    assert_invalid(lowgemm_quantize(NULL, buffer(sizeof(void *))), "source");
}

TEST(quantize_refuses_non_finite_weights) {
    static const float values[] = {NAN, INFINITY, -INFINITY};
    for (size_t type = 0; type < FLOAT_TYPES; type++)
        for (size_t i = 0; i < COUNT(values); i++) {
            size_t bytes = 3 * 35 * element_bytes((lowgemm_type)type);
            void *data = memset(buffer(bytes), 0, bytes);
            lowgemm_matrix valid = {.struct_size = sizeof valid,
                                    .n = 3,
                                    .k = 35,
                                    .data = data,
                                    .data_bytes = bytes,
                                    .type = (lowgemm_type)type};
            matrix_refuses(store_element(s.type, data, 104, values[i]), INVALID, "data[2][34]");
        }
}

TEST(from_ggml_refuses_bad_sources) {
    const void *data = buffer(0);
    lowgemm_weights **weights = buffer(sizeof(void *));
    for (size_t i = 0; lowgemm_ggml_type(i); i++) {
        const char *type = lowgemm_ggml_type(i);
        GgmlBlockInfo block = lowgemm_ggml_block(i);
        size_t bytes = N * K / block.weights * block.bytes;
        note("%s", type);
        assert_invalid(lowgemm_from_ggml(type, data, bytes - 1, N, K, weights), "data_bytes");
        assert_invalid(lowgemm_from_ggml(type, data, bytes + 1, N, K, weights), "data_bytes");
        assert_invalid(lowgemm_from_ggml(type, NULL, bytes, N, K, weights), "data");
        assert_invalid(lowgemm_from_ggml(type, data, 0, 0, K, weights), "n:");
        assert_invalid(lowgemm_from_ggml(type, data, 0, N, 0, weights), "k:");
        assert_invalid(lowgemm_from_ggml(type, data, bytes, N, K + 16, weights), "k:");
        assert_invalid(lowgemm_from_ggml(type, data, bytes, N, K, NULL), "weights");
        assert_refused(lowgemm_from_ggml("Q8_K", data, bytes, N, K, weights), LOWGEMM_UNSUPPORTED,
                       type);
    }
    static const char *const unknown[] = {"Q8_K", "Q4", "Q4_0x", "%s%n"};
    for (size_t i = 0; i < COUNT(unknown); i++)
        assert_refused(lowgemm_from_ggml(unknown[i], data, 18, 1, 32, weights), LOWGEMM_UNSUPPORTED,
                       unknown[i]);
    char *long_name = memset(buffer(5000), 'Q', 5000);
    long_name[4999] = '\0';
    assert_refused(lowgemm_from_ggml(long_name, data, 18, 1, 32, weights), LOWGEMM_UNSUPPORTED,
                   "Q8_0");
    assert_invalid(lowgemm_from_ggml(NULL, data, 18, 1, 32, weights), "type");
    assert_untouched(weights, sizeof(void *));
    assert_null(lowgemm_ggml_type(SIZE_MAX));
}

TEST(type_names_take_any_letter_case) {
    lowgemm_weights *weights = NULL;
    assert_ok(lowgemm_from_ggml("iq4_Nl", buffer(18), 18, 1, 32, &weights));
    assert_int_equal(info_of(keep(weights)).bits, 4);
}

TEST(reading_weights_refuses_bad_arguments) {
    const lowgemm_weights *w = case_of(format_named("nbits4-32-zp"), N, K, FILL_RANDOM).weights;
    size_t bytes = N * K * sizeof(float);
    void *out = buffer(bytes);
    assert_invalid(lowgemm_dequantize(NULL, out, bytes), "weights");
    assert_invalid(lowgemm_dequantize(w, NULL, bytes), "values");
    assert_invalid(lowgemm_dequantize(w, out, bytes - 1), "values_bytes");

    lowgemm_info info = {.struct_size = sizeof info};
    assert_invalid(lowgemm_describe(NULL, &info), "weights");
    assert_invalid(lowgemm_describe(w, NULL), "info");
    lowgemm_nbits layout = {.struct_size = sizeof layout};
    assert_invalid(lowgemm_nbits_layout(NULL, &layout), "weights");
    assert_invalid(lowgemm_nbits_layout(w, NULL), "layout");
    assert_int_equal(info.n + layout.n, 0);

    assert_invalid(lowgemm_to_nbits(NULL, out, 4096, out, 1024, out, 128), "weights");
    assert_invalid(lowgemm_to_nbits(w, NULL, 4096, out, 1024, out, 128), "codes");
    assert_invalid(lowgemm_to_nbits(w, out, 4095, out, 1024, out, 128), "codes_bytes");
    assert_invalid(lowgemm_to_nbits(w, out, 4096, NULL, 1024, out, 128), "scales");
    assert_invalid(lowgemm_to_nbits(w, out, 4096, out, 1023, out, 128), "scales_bytes");
    assert_invalid(lowgemm_to_nbits(w, out, 4096, out, 1024, NULL, 128), "zero_points");
    assert_invalid(lowgemm_to_nbits(w, out, 4096, out, 1024, NULL, 0), "zero_points_bytes");
    assert_untouched(out, bytes);
}

TEST(the_small_calls_take_null) {
    lowgemm_free(NULL);
    assert_invalid(lowgemm_isa(NULL), "name");
    assert_invalid(lowgemm_default_threads(NULL), "threads");
    assert_string_equal(lowgemm_version(), LOWGEMM_VERSION);
}
