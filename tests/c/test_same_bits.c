/* A row's bits depend on neither the batch, its place in it, the strides nor the thread count. */
#include "cases.h"

enum { MOST_ROWS = 64 };

static void assert_batches_equal_single_rows(const Case *c, const size_t *row_counts,
                                             size_t count) {
    static const size_t thread_counts[] = {1, 2, 8};
    lowgemm_input x = random_input(c, row_counts[count - 1]);
    float *single = new_output(c, x.rows).data;
    for (size_t row = 0; row < x.rows; row++) {
        lowgemm_input one = input_of(c, 1, (const float *)x.data + row * c->k);
        lowgemm_output y = {.struct_size = sizeof y, .data = single + row * c->n};
        assert_ok(lowgemm_matmul(c->weights, &one, &y, 1));
    }
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < COUNT(thread_counts); j++) {
            size_t start = mark();
            size_t first = random_below(&seeded, x.rows - row_counts[i] + 1);
            lowgemm_input batch = input_of(c, row_counts[i], (const float *)x.data + first * c->k);
            const float *y = product(c, &batch, thread_counts[j]);
            expect(same_bytes(y, single + first * c->n, batch.rows * c->n * sizeof *y),
                   "M=%zu on %zu threads differs from single rows", batch.rows, thread_counts[j]);
            release(start);
        }
}

TIER_TEST(every_tile_equals_the_one_row_result) {
    static const char *const formats[] = {"Q4_0", "Q8_0", "nbits2-64-zp"};
    static const size_t lengths[] = {32, 64, 256, 2048, 5632};
    static const size_t widths[] = {33, 128, 2048};
    static const size_t row_counts[] = {1, 2, 3, 8, 16, 17, MOST_ROWS};
    for (size_t f = 0; f < COUNT(formats); f++)
        for (size_t i = 0; i < COUNT(lengths); i++)
            for (size_t j = 0; j < COUNT(widths); j++) {
                if (is_slow() && lengths[i] * widths[j] > 1 << 15) continue;
                if (is_left_to_the_plain_build()) continue;
                Case c = case_of(format_named(formats[f]), widths[j], lengths[i], FILL_ODD);
                assert_batches_equal_single_rows(&c, row_counts, COUNT(row_counts));
                release(0);
            }
}

static void check_batches(const Case *c) {
    static const size_t row_counts[] = {2, 3, 5, 6, 7, 8, 11, 17, 27};
    assert_batches_equal_single_rows(c, row_counts, COUNT(row_counts));
}

TIER_TEST(every_class_and_mode_equals_the_one_row_result) {
    if (is_slow())
        for_each_case(3, 40, FILL_ODD, check_batches);
    else
        for_each_case(70, 1100, FILL_ODD, check_batches);
}

static void check_strides(const Case *c) {
    for (size_t rows = 2; rows <= 27; rows += 25) {
        lowgemm_input dense = random_input(c, rows);
        const float *whole = product(c, &dense, 1);
        lowgemm_input x = dense;
        lowgemm_output y = {.struct_size = sizeof y,
                            .stride = c->n + 1 + random_below(&seeded, 20)};
        x.stride = c->k + 1 + random_below(&seeded, 20);
        float *in = buffer(((rows - 1) * x.stride + c->k) * sizeof *in);
        float *out = buffer(((rows - 1) * y.stride + c->n) * sizeof *out);
        for (size_t row = 0; row < rows; row++)
            memcpy(in + row * x.stride, (const float *)dense.data + row * c->k, c->k * sizeof *in);
        x.data = in;
        y.data = out;
        assert_ok(lowgemm_matmul(c->weights, &x, &y, 1));
        for (size_t row = 0; row < rows; row++, out += y.stride) {
            assert_same_bytes(out, whole + row * c->n, c->n * sizeof *out);
            if (row + 1 == rows) break;
            assert_untouched(out + c->n, (y.stride - c->n) * sizeof *out);
        }
    }
}

TIER_TEST(strides_change_nothing_and_the_gaps_are_left_alone) {
    for_each_case(11, 77, FILL_RANDOM, check_strides);
}

static Tensor moved(Tensor tensor, size_t offset) {
    if (tensor.data) tensor.data = memcpy(buffer(tensor.bytes + offset), tensor.data, tensor.bytes);
    return tensor;
}

TEST(sources_need_no_alignment) {
    for (size_t i = 0; format_at(i); i++) {
        Case c = case_of(format_at(i), 3, 70, FILL_RANDOM);
        Source source = *c.source;
        source.codes = moved(source.codes, 1 + i % 3);
        source.scales = moved(source.scales, 1);
        source.zero_points = moved(source.zero_points, 3);
        source.g_idx = moved(source.g_idx, 1 + i % 3);
        lowgemm_weights *weights = NULL;
        assert_ok(source_pack(&source, &weights));
        Case other = case_with(weights);
        /* Weights keep no pointer into their source. */
        Tensor *tensors[] = {&source.codes, &source.scales, &source.zero_points, &source.g_idx};
        for (size_t j = 0; j < COUNT(tensors); j++)
            if (tensors[j]->data) memset(tensors[j]->data, POISON, tensors[j]->bytes);
        lowgemm_input x = random_input(&c, 1);
        assert_same_bytes(product(&other, &x, 1), product(&c, &x, 1), c.n * sizeof(float));
        release(0);
    }
}

TIER_TEST(a_block_of_k_equals_one_scale_a_channel) {
    Case c = case_of(format_named("qb4w-320"), 17, 320, FILL_RANDOM);
    Source source = *c.source;
    source.format = format_named("qc4w");
    lowgemm_weights *weights = NULL;
    assert_ok(source_pack(&source, &weights));
    Case per_channel = case_with(weights);
    lowgemm_input x = random_input(&c, 3);
    assert_same_bytes(product(&per_channel, &x, 1), product(&c, &x, 1), 3 * c.n * sizeof(float));
}
