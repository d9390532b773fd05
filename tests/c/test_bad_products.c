/* Bad arguments to a product, in one call and in stages: a status, a message that names the
 * argument, and no output. */
#include "cases.h"

enum { M = 3, N = 20, K = 64 };

/* A valid product, with its scratch prepared. */
typedef struct {
    Case c;
    const lowgemm_weights *w;
    lowgemm_input x;
    lowgemm_output y;
    void *scratch;
    size_t bytes;
} Product;

static Product valid_product(void) {
    Product p = {.c = case_of(format_named("Q4_0"), N, K, FILL_RANDOM)};
    p.w = p.c.weights;
    p.x = random_input(&p.c, M);
    p.y = new_output(&p.c, M);
    p.bytes = plan_of(&p.c, &p.x, 1).scratch_bytes;
    p.scratch = buffer(p.bytes);
    assert_ok(lowgemm_prepare(p.w, &p.x, p.scratch, p.bytes, 0, 1));
    return p;
}

static void assert_input_refused(const Product *p, const lowgemm_input *x, lowgemm_status status,
                                 const char *words) {
    size_t plenty = 2 * p->bytes;
    void *scratch = buffer(plenty);
    assert_refused(lowgemm_matmul(p->w, x, &p->y, 1), status, words);
    assert_refused(lowgemm_prepare(p->w, x, scratch, plenty, 0, 1), status, words);
    assert_untouched(p->y.data, M * N * sizeof(float));
    assert_untouched(scratch, plenty);
}

static void assert_output_refused(const Product *p, const lowgemm_output *y, const char *words) {
    assert_invalid(lowgemm_matmul(p->w, &p->x, y, 1), words);
    assert_invalid(lowgemm_multiply(p->w, p->scratch, p->bytes, y, 0, 1), words);
    assert_untouched(p->y.data, M * N * sizeof(float));
}

#define input_refused(change, status, words)                                                       \
    do {                                                                                           \
        lowgemm_input x = p.x;                                                                     \
        note("%s", #change);                                                                       \
        change;                                                                                    \
        assert_input_refused(&p, &x, LOWGEMM_##status, words);                                     \
    } while (0)

#define output_refused(change, words)                                                              \
    do {                                                                                           \
        lowgemm_output y = p.y;                                                                    \
        note("%s", #change);                                                                       \
        change;                                                                                    \
        assert_output_refused(&p, &y, words);                                                      \
    } while (0)

TEST(a_bad_input_is_refused) {
    Product p = valid_product();
    assert_input_refused(&p, NULL, LOWGEMM_INVALID, "x:");
    input_refused(x.data = NULL, INVALID, "x.data");
    input_refused(x.rows = (size_t)1 << 31, INVALID, "x.rows");
    input_refused(x.rows = SIZE_MAX, INVALID, "x.rows");
    input_refused(x.stride = K - 1, INVALID, "x.stride: expected 0 or at least 64, got 63");
    input_refused(x.stride = K + ((size_t)1 << 62), INVALID, "x.stride");
    input_refused(x.stride = (size_t)-K, INVALID, "x.stride");
    input_refused(x.type = LOWGEMM_PACKED, INVALID, "x.type");
    input_refused(x.type = (lowgemm_type)-1, INVALID, "x.type");
    input_refused(x.compute = (lowgemm_compute)MODES, INVALID, "x.compute");
    input_refused(x.compute = (lowgemm_compute)-1, INVALID, "x.compute");
    input_refused(x.compute = LOWGEMM_COMPUTE_LUT, UNSUPPORTED, "x.compute");
    input_refused(x.row_scales = buffer(0), INVALID, "x.row_scales");
    input_refused(x.row_zero_points = buffer(0), INVALID, "x.row_zero_points");
    input_refused(x.row_list = buffer(0), INVALID, "x.row_list");
    const void *rows[M] = {p.x.data, p.x.data, NULL};
    input_refused((x.row_list = rows, x.data = NULL), INVALID, "x.row_list[2]");
}

TEST(bad_quantized_rows_are_refused) {
    Product p = valid_product();
    int32_t zero_points[M] = {-128, 127, 0};
    p.x.type = LOWGEMM_I8;
    p.x.compute = LOWGEMM_COMPUTE_INT8_ROW;
    p.x.row_scales = floats(M, 1);
    p.x.row_zero_points = zero_points;
    input_refused(x.compute = LOWGEMM_COMPUTE_INT8, INVALID, "x.compute");
    input_refused(x.row_scales = NULL, INVALID, "x.row_scales");
    input_refused(x.row_zero_points = NULL, INVALID, "x.row_zero_points");
    input_refused(zero_points[2] = 128, INVALID, "x.row_zero_points[2]");
    input_refused(zero_points[2] = -129, INVALID, "x.row_zero_points[2]");
}

TEST(a_bad_output_is_refused) {
    Product p = valid_product();
    assert_output_refused(&p, NULL, "y:");
    output_refused(y.data = NULL, "y.data");
    output_refused(y.stride = N - 1, "y.stride");
    output_refused(y.stride = N + ((size_t)1 << 62), "y.stride");
    output_refused(y.type = LOWGEMM_I8, "y.type");
    output_refused(y.type = (lowgemm_type)99, "y.type");
    output_refused(y.max = 6, "y.clamp");
    output_refused(y.row_list = buffer(0), "y.row_list");
    void *rows[M] = {p.y.data, NULL, p.y.data};
    output_refused((y.row_list = rows, y.data = NULL), "y.row_list[1]");
    p.y.clamp = true;
    output_refused(y.min = 1e-45F, "y.min");
    output_refused(y.max = -1, "y.max");
    output_refused(y.min = NAN, "y.min");
    output_refused(y.min = -NAN, "y.min");
    output_refused(y.max = NAN, "y.max");
    output_refused(y.max = -NAN, "y.max");
}

TEST(one_call_refuses_row_lists_and_null_weights) {
    Product p = valid_product();
    void *rows[M] = {p.y.data, p.y.data, p.y.data};
    lowgemm_input x = {.struct_size = sizeof x, .rows = M, .row_list = (const void **)rows};
    lowgemm_output y = {.struct_size = sizeof y, .row_list = rows};
    assert_refused(lowgemm_matmul(p.w, &x, &p.y, 1), LOWGEMM_UNSUPPORTED, "x.row_list");
    assert_refused(lowgemm_matmul(p.w, &p.x, &y, 1), LOWGEMM_UNSUPPORTED, "y.row_list");
    assert_invalid(lowgemm_matmul(NULL, &p.x, &p.y, 1), "weights");
    assert_untouched(p.y.data, M * N * sizeof(float));
}

TEST(the_stages_refuse_bad_scratch_and_parts) {
    Product p = valid_product();
    void *scratch = buffer(p.bytes);
    assert_invalid(lowgemm_prepare(NULL, &p.x, scratch, p.bytes, 0, 1), "weights");
    assert_invalid(lowgemm_prepare(p.w, &p.x, NULL, p.bytes, 0, 1), "scratch");
    assert_invalid(lowgemm_prepare(p.w, &p.x, scratch, p.bytes - 1, 0, 1), "scratch_bytes");
    assert_invalid(lowgemm_prepare(p.w, &p.x, scratch, p.bytes, 0, 0), "parts");
    assert_invalid(lowgemm_prepare(p.w, &p.x, scratch, p.bytes, 2, 2), "part:");
    assert_untouched(scratch, p.bytes);

    assert_invalid(lowgemm_multiply(NULL, p.scratch, p.bytes, &p.y, 0, 1), "weights");
    assert_invalid(lowgemm_multiply(p.w, NULL, p.bytes, &p.y, 0, 1), "scratch");
    assert_invalid(lowgemm_multiply(p.w, p.scratch, p.bytes - 1, &p.y, 0, 1), "scratch_bytes");
    assert_invalid(lowgemm_multiply(p.w, buffer(7), 7, &p.y, 0, 1), "scratch_bytes");
    assert_invalid(lowgemm_multiply(p.w, p.scratch, p.bytes, &p.y, 0, 0), "parts");
    assert_invalid(lowgemm_multiply(p.w, p.scratch, p.bytes, &p.y, 2, 2), "part:");
    assert_untouched(p.y.data, M * N * sizeof(float));
}

TEST(a_bad_plan_is_refused) {
    Product p = valid_product();
    lowgemm_stages stages = {.struct_size = sizeof stages};
    assert_invalid(lowgemm_plan(NULL, &p.x, 1, &stages), "weights");
    assert_invalid(lowgemm_plan(p.w, NULL, 1, &stages), "x:");
    assert_invalid(lowgemm_plan(p.w, &p.x, 1, NULL), "stages");
    p.x.compute = LOWGEMM_COMPUTE_LUT;
    assert_refused(lowgemm_plan(p.w, &p.x, 1, &stages), LOWGEMM_UNSUPPORTED, "x.compute");
    p.x.rows = (size_t)1 << 31;
    assert_invalid(lowgemm_plan(p.w, &p.x, 1, &stages), "x.rows");
    assert_int_equal(stages.scratch_bytes + stages.prepare_parts + stages.multiply_parts, 0);
}

static void check_no_rows(const Case *c) {
    for (int null = 0; null < 2; null++) {
        lowgemm_input x = input_of(c, 0, null ? NULL : buffer(0));
        lowgemm_output y = {.struct_size = sizeof y, .data = null ? NULL : buffer(0)};
        assert_ok(lowgemm_matmul(c->weights, &x, &y, 0));
        lowgemm_stages stages = plan_of(c, &x, 4);
        assert_true(stages.prepare_parts == 1 && stages.multiply_parts == 1);
        run_stages(c, &x, &y, 3);
    }
}

TEST(no_rows_is_a_product_that_does_nothing) {
    in_each_mode(case_of(format_named("nbits2-32"), N, K, FILL_RANDOM), check_no_rows);
}

/* ---- Overlap ---- */

static bool overlaps(size_t x_at, size_t x_stride, size_t y_at, size_t y_stride) {
    for (size_t i = 0; i < M * M; i++) {
        size_t x_start = x_at + i / M * x_stride;
        size_t y_start = y_at + i % M * y_stride;
        if (x_start < y_start + N && y_start < x_start + K) return true;
    }
    return false;
}

/* Slides Y across X. Rows that interleave without touching are fine. */
TEST(an_output_that_overlaps_the_input_is_refused) {
    enum { X_AT = 300, ROOM = 1000 };
    static const size_t strides[][2] = {{K, N}, {K + N, K + N}, {K + 2 * N, N + 3}, {K + 1, 140}};
    Product p = valid_product();
    const float *whole = product(&p.c, &p.x, 1);
    const float *dense = p.x.data;
    float *room = buffer(ROOM * sizeof *room);
    float *before = buffer(ROOM * sizeof *room);
    for (size_t i = 0; i < COUNT(strides); i++)
        for (size_t y_at = 0; y_at < 2 * X_AT + 20; y_at++) {
            p.x.data = room + X_AT;
            p.y.data = room + y_at;
            p.x.stride = strides[i][0];
            p.y.stride = strides[i][1];
            note("strides %zu and %zu, Y at %zu", p.x.stride, p.y.stride, y_at);
            for (size_t row = 0; row < M; row++)
                memcpy(room + X_AT + row * p.x.stride, dense + row * K, K * sizeof *room);
            memcpy(before, room, ROOM * sizeof *room);
            if (overlaps(X_AT, p.x.stride, y_at, p.y.stride)) {
                assert_invalid(lowgemm_matmul(p.w, &p.x, &p.y, 1), "overlaps");
                assert_same_bytes(room, before, ROOM * sizeof *room);
                continue;
            }
            assert_ok(lowgemm_matmul(p.w, &p.x, &p.y, 1));
            for (size_t row = 0; row < M; row++)
                assert_same_bytes(room + y_at + row * p.y.stride, whole + row * N,
                                  N * sizeof *room);
        }
}

TEST(an_output_that_overlaps_anything_else_that_is_read_is_refused) {
    Product p = valid_product();
    output_refused(y.bias = (float *)y.data + M * N - 1, "y.bias");
    lowgemm_output y = {.struct_size = sizeof y, .data = p.scratch};
    assert_invalid(lowgemm_multiply(p.w, p.scratch, p.bytes, &y, 0, 1), "scratch");
    void *rows[M] = {p.y.data, p.y.data, p.scratch};
    lowgemm_output listed = {.struct_size = sizeof listed, .row_list = rows};
    assert_invalid(lowgemm_multiply(p.w, p.scratch, p.bytes, &listed, 0, 1), "scratch");
    listed.bias = rows[2] = floats(N, 0);
    assert_invalid(lowgemm_multiply(p.w, p.scratch, p.bytes, &listed, 0, 1), "y.bias");

    int32_t zero_points[M * N] = {0};
    p.x.type = LOWGEMM_I8;
    p.x.compute = LOWGEMM_COMPUTE_INT8_ROW;
    p.x.row_scales = p.y.data;
    p.x.row_zero_points = zero_points;
    assert_invalid(lowgemm_matmul(p.w, &p.x, &p.y, 1), "x.row_scales");
    y.data = zero_points;
    assert_invalid(lowgemm_matmul(p.w, &p.x, &y, 1), "x.row_zero_points");
}
