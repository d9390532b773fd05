/* What only C has of float weights: borrowing, halves, experts, stages and their checks. */
#include "harness.h"

enum { N = 43, K = 300, STRIDE = K + 5, EXPERTS = 3, ROWS = 30 };

static void *random_numbers(lowgemm_type type, size_t count) {
    void *numbers = buffer(count * element_bytes(type));
    for (size_t i = 0; i < count; i++) store_element(type, numbers, i, random_normal(&seeded));
    return numbers;
}

static lowgemm_matrix random_matrix(lowgemm_type type, size_t n) {
    const size_t count = (n - 1) * STRIDE + K;
    return (lowgemm_matrix){.struct_size = sizeof(lowgemm_matrix),
                            .n = n,
                            .k = K,
                            .data = random_numbers(type, count),
                            .data_bytes = count * element_bytes(type),
                            .stride = STRIDE,
                            .type = type};
}

static lowgemm_weights *borrow(const lowgemm_matrix *matrix) {
    lowgemm_weights *weights = NULL;
    assert_ok(lowgemm_borrow(matrix, &weights));
    return keep(weights);
}

/* Every row of x with each matrix: out is [matrices][ROWS][N]. `lowgemm check` vouches for it. */
static lowgemm_batch batch_for(const lowgemm_matrix *matrix) {
    const size_t count = matrix->n / N, row_bytes = STRIDE * element_bytes(matrix->type);
    float *x = buffer(count * ROWS * K * sizeof *x);
    const float *rows = random_numbers(LOWGEMM_F32, (size_t)ROWS * K);
    for (size_t i = 0; i < count; i++) memcpy(x + i * ROWS * K, rows, sizeof *x * ROWS * K);
    return (lowgemm_batch){.struct_size = sizeof(lowgemm_batch),
                           .x = {x, {1, count, ROWS, K}, {0}, LOWGEMM_F32},
                           .w = {matrix->data, {1, count, N, K}, {0, 0, row_bytes}, matrix->type},
                           .out = buffer(count * ROWS * N * sizeof(float))};
}

TIER_TEST(borrowed_weights_have_the_bits_of_a_batch_whole_and_in_halves) {
    for (size_t form = 0; form < 2 * (size_t)FLOAT_TYPES; form++) {
        const lowgemm_matrix matrix = random_matrix((lowgemm_type)(form / 2), N);
        const lowgemm_weights *weights = borrow(&matrix);
        lowgemm_batch batch = batch_for(&matrix);
        batch.compute = form % 2 ? LOWGEMM_COMPUTE_FP32 : 0;
        batch.bias = random_numbers(LOWGEMM_F32, N);
        assert_ok(lowgemm_batch_matmul(&batch, 2));
        for (size_t rows = 1; rows <= ROWS; rows += ROWS - 1) {
            const size_t bytes = rows * N * sizeof(float);
            const lowgemm_input x = {sizeof x, rows, batch.x.data, .compute = batch.compute};
            const lowgemm_output y = {sizeof y, buffer(bytes), .bias = batch.bias};
            assert_ok(lowgemm_matmul(weights, &x, &y, 2));
            assert_same_bytes(y.data, batch.out, bytes);
            lowgemm_stages plan = {.struct_size = sizeof plan};
            assert_ok(lowgemm_plan(weights, &x, 1, &plan));
            void *scratch = buffer(plan.scratch_bytes);
            memset(y.data, POISON, bytes);
            assert_ok(lowgemm_prepare(weights, &x, scratch, plan.scratch_bytes, 0, 1));
            for (size_t part = 0; part < 5; part++)
                assert_ok(lowgemm_multiply(weights, scratch, plan.scratch_bytes, &y, part, 5));
            assert_same_bytes(y.data, batch.out, bytes);
        }
    }
}

TIER_TEST(experts_have_the_bits_of_their_own_matrices) {
    for (lowgemm_type type = 0; type < (lowgemm_type)FLOAT_TYPES; type++) {
        const lowgemm_matrix matrix = random_matrix(type, (size_t)EXPERTS * N);
        const lowgemm_batch batch = batch_for(&matrix);
        assert_ok(lowgemm_batch_matmul(&batch, 1));
        int32_t ids[ROWS][2];
        for (int row = 0; row < ROWS; row++) ids[row][0] = 2, ids[row][1] = row % 7 == 0;
        const lowgemm_experts experts = {.struct_size = sizeof experts,
                                         .count = EXPERTS,
                                         .up.weights = borrow(&matrix),
                                         .used = 2,
                                         .ids = *ids};
        float(*y)[N] = buffer(sizeof *y * 2 * ROWS), (*expected)[ROWS][N] = batch.out;
        const lowgemm_input x = {.struct_size = sizeof x, .rows = ROWS, .data = batch.x.data};
        assert_ok(lowgemm_route(
            &experts, &x, &(lowgemm_output){.struct_size = sizeof(lowgemm_output), .data = y}, 2));
        for (int i = 0; i < 2 * ROWS; i++)
            assert_same_bytes(y[i], expected[ids[i / 2][i % 2]][i / 2], sizeof *y);
    }
}

TEST(a_batch_in_stages_has_the_same_bits_in_a_scratch_that_does_not_grow) {
    enum { THREADS = 5 };
    const lowgemm_matrix matrix = random_matrix(LOWGEMM_F16, (size_t)EXPERTS * N);
    lowgemm_batch batch = batch_for(&matrix);
    const size_t out_bytes = sizeof(float) * EXPERTS * ROWS * N;
    assert_ok(lowgemm_batch_matmul(&batch, 1));
    const void *expected = batch.out;
    size_t bytes = 0;
    batch.out = buffer(out_bytes);
    assert_ok(lowgemm_batch_bytes(&batch, THREADS, &bytes));
    void *scratch = buffer(bytes);
    assert_invalid(lowgemm_batch_prepare(&batch, THREADS, scratch, bytes - 1), "scratch_bytes");
    assert_ok(lowgemm_batch_prepare(&batch, THREADS, scratch, bytes));
    for (size_t thread = THREADS; thread--;) assert_ok(lowgemm_batch_run(scratch, bytes, thread));
    assert_same_bytes(batch.out, expected, out_bytes);
    batch.x.shape[2] = 100000;
    assert_ok(lowgemm_batch_bytes(&batch, 1, &bytes));
    assert_in_range(bytes, 1, 1 << 20);
}

TEST(borrowed_weights_are_described_and_read_back) {
    const lowgemm_matrix matrix = random_matrix(LOWGEMM_BF16, N);
    const lowgemm_weights *weights = borrow(&matrix);
    lowgemm_info info = {.struct_size = sizeof info};
    float row[K];
    assert_ok(lowgemm_describe(weights, &info));
    assert_true(info.n == N && info.k == K && info.bits == 16 && info.bytes == (size_t)2 * N * K);
    assert_ok(lowgemm_dequantize_rows(weights, 2, 1, row, sizeof row));
    assert_true(row[K - 1] == load_element(LOWGEMM_BF16, matrix.data, 2 * STRIDE + K - 1));
    lowgemm_nbits layout = {.struct_size = sizeof layout};
    assert_refused(lowgemm_export_layout(weights, &layout), LOWGEMM_UNSUPPORTED, "float weights");
    assert_refused(lowgemm_to_ggml(weights, 0, 1, row, sizeof row), LOWGEMM_UNSUPPORTED, "weights");
}

TEST(bad_borrowings_and_their_misuse_are_named) {
    const lowgemm_matrix good = random_matrix(LOWGEMM_F32, N);
    lowgemm_matrix m;
    lowgemm_weights *weights = NULL;
    assert_invalid((m = good, m.bits = 4, lowgemm_borrow(&m, &weights)), "bits");
    assert_invalid((m = good, m.data_bytes--, lowgemm_borrow(&m, &weights)), "data_bytes");
    assert_invalid((m = good, m.stride = K - 1, lowgemm_borrow(&m, &weights)), "stride");
    assert_invalid((m = good, m.type = LOWGEMM_I8, lowgemm_borrow(&m, &weights)), "type");
    assert_null(weights);
    lowgemm_input x = {.struct_size = sizeof x, .rows = 1, .data = floats(K, 1)};
    const lowgemm_output y = {.struct_size = sizeof y, .data = (float *)good.data + STRIDE};
    assert_invalid(lowgemm_matmul(borrow(&good), &x, &y, 1), "overlaps the weights");
    x.compute = LOWGEMM_COMPUTE_INT16;
    assert_refused(lowgemm_matmul(borrow(&good), &x, &y, 1), LOWGEMM_UNSUPPORTED, "float weights");
}

#define REFUSES(change, words)                                                                     \
    assert_invalid((b = good, (void)(change), lowgemm_batch_matmul(&b, 1)), words)

TEST(bad_batches_are_named) {
    const lowgemm_matrix matrix = random_matrix(LOWGEMM_F32, (size_t)EXPERTS * N);
    const lowgemm_batch good = batch_for(&matrix);
    lowgemm_batch b;
    REFUSES(b.w.shape[1] = 2, "w: expected a divisor of x's 3 heads");
    REFUSES(b.w.shape[0] = 0, "w: expected a divisor of x's 1 batches");
    REFUSES(b.w.shape[3]--, "w: expected 300 columns");
    REFUSES(b.x.shape[3] = b.w.shape[3] = 0, "at least 1 column");
    REFUSES(b.w.type = LOWGEMM_Q8_0, "w: expected the type");
    REFUSES(b.w.data = NULL, "w: expected a pointer");
    REFUSES(b.bias = b.out, "out: overlaps bias");
    REFUSES(b.out = (void *)b.x.data, "out: overlaps x");
    REFUSES(b.out_byte_strides[1] = sizeof(float) * N, "out: expected at least");
    assert_untouched(good.out, sizeof(float) * EXPERTS * ROWS * N);
}
