/* The staged API gives the bits of lowgemm_matmul(), however a host drives it. */
#include "cases.h"

static size_t *shuffled(size_t count) {
    size_t *order = buffer(count * sizeof *order);
    for (size_t i = 0; i < count; i++) {
        size_t other = random_below(&seeded, i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

static void *prepared(const Case *c, const lowgemm_input *x, size_t parts, size_t *bytes) {
    *bytes = plan_of(c, x, parts).scratch_bytes;
    void *scratch = buffer(*bytes);
    const size_t *order = shuffled(parts);
    for (size_t i = 0; i < parts; i++)
        assert_ok(lowgemm_prepare(c->weights, x, scratch, *bytes, order[i], parts));
    return scratch;
}

/* Each part writes to an output of its own, so that one which strays or overlaps is seen. */
static void assert_parts_tile_the_output(const Case *c, const lowgemm_input *x, size_t parts) {
    size_t start = mark();
    size_t count = x->rows * c->n;
    size_t bytes = 0;
    const void *scratch = prepared(c, x, parts, &bytes);
    const void *before = copy_of(scratch, bytes);
    float *merged = new_output(c, x->rows).data;
    lowgemm_output y = new_output(c, x->rows);
    float *own = y.data;
    const size_t *order = shuffled(parts);
    for (size_t i = 0; i < parts; i++) {
        assert_ok(lowgemm_multiply(c->weights, scratch, bytes, &y, order[i], parts));
        if (is_poison(own, count * sizeof *own)) continue;
        for (size_t at = 0; at < count; at++) {
            if (isnan(own[at])) continue;
            expect(isnan(merged[at]), "two of %zu parts wrote element %zu", parts, at);
            merged[at] = own[at];
        }
        memset(own, POISON, count * sizeof *own);
    }
    assert_same_bytes(merged, product(c, x, 1), count * sizeof *merged);
    assert_same_bytes(scratch, before, bytes);
    release(start);
}

static void check_part_counts(const Case *c) {
    static const size_t row_counts[] = {1, 33, 150};
    static const size_t part_counts[] = {2, 3, 26, 65, 129};
    for (size_t i = 0; i < COUNT(row_counts); i++) {
        lowgemm_input x = random_input(c, row_counts[i]);
        for (size_t j = 0; j < COUNT(part_counts); j++)
            if (!is_slow() || !random_below(&seeded, 4))
                assert_parts_tile_the_output(c, &x, part_counts[j]);
    }
}

TIER_TEST(any_count_of_parts_in_any_order_writes_each_output_once) {
    static const size_t widths[] = {8, 40, 128, 333};
    for (size_t i = 0; i < COUNT(widths); i++)
        in_each_mode(case_of(format_named("nbits2-32"), widths[i], 64, FILL_RANDOM),
                     check_part_counts);
}

static void check_few_parts(const Case *c) {
    lowgemm_input x = random_input(c, 1 + random_below(&seeded, 12));
    assert_parts_tile_the_output(c, &x, 2 + random_below(&seeded, 4));
}

TIER_TEST(every_class_splits_into_parts) {
    for_each_case(is_slow() ? 35 : 150, 256, FILL_RANDOM, check_few_parts);
}

TEST(the_largest_part_count_does_not_overflow) {
    Case c = case_of(format_named("Q4_0"), 40, 64, FILL_RANDOM);
    lowgemm_input x = random_input(&c, 5);
    const float *whole = product(&c, &x, 1);
    static const size_t parts[] = {0, 1, SIZE_MAX / 3, SIZE_MAX / 2 + 1, SIZE_MAX - 1};
    size_t bytes = 0;
    void *scratch = prepared(&c, &x, 1, &bytes);
    lowgemm_output y = new_output(&c, x.rows);
    for (size_t i = 0; i < COUNT(parts); i++) {
        assert_ok(lowgemm_prepare(c.weights, &x, scratch, bytes, parts[i], SIZE_MAX));
        assert_ok(lowgemm_multiply(c.weights, scratch, bytes, &y, parts[i], SIZE_MAX));
    }
    for (size_t at = 0; at < x.rows * c.n; at++)
        expect(isnan(((float *)y.data)[at]) || ((float *)y.data)[at] == whole[at], "at %zu", at);
    lowgemm_stages stages = plan_of(&c, &x, SIZE_MAX);
    expect(stages.prepare_parts && stages.multiply_parts, "planned no parts");
}

static void check_unaligned_scratch(const Case *c) {
    lowgemm_input x = random_input(c, 9);
    const float *whole = product(c, &x, 1);
    size_t bytes = plan_of(c, &x, 1).scratch_bytes;
    for (size_t offset = 0; offset < 64; offset += is_slow() ? 7 : 1) {
        size_t start = mark();
        unsigned char *room = buffer(64 + bytes + offset);
        unsigned char *scratch = room + 64;
        lowgemm_output y = new_output(c, x.rows);
        assert_ok(lowgemm_prepare(c->weights, &x, scratch, bytes, 0, 1));
        assert_ok(lowgemm_multiply(c->weights, scratch, bytes, &y, 0, 1));
        assert_same_bytes(y.data, whole, x.rows * c->n * sizeof *whole);
        assert_untouched(room, 64);
        assert_untouched(scratch + bytes, offset);
        release(start);
    }
}

TIER_TEST(scratch_needs_no_alignment) {
    in_each_mode(case_of(format_named("nbits2-32"), 9, 256, FILL_RANDOM), check_unaligned_scratch);
}

/* As a mixture of experts has them: inputs repeat, and outputs lie anywhere. */
static void check_row_lists(const Case *c) {
    enum { ROWS = 13, DISTINCT = 5 };
    lowgemm_input dense = random_input(c, DISTINCT);
    const float *whole = product(c, &dense, 1);
    const void **inputs = buffer(ROWS * sizeof(void *));
    void **outputs = buffer(ROWS * sizeof(void *));
    for (size_t row = 0; row < ROWS; row++) {
        const float *values = (const float *)dense.data + row * 3 % DISTINCT * c->k;
        inputs[row] = copy_of(values, c->k * sizeof *values);
        outputs[ROWS - 1 - row] = buffer(c->n * sizeof *values);
    }
    lowgemm_input x = input_of(c, ROWS, NULL);
    x.row_list = inputs;
    run_stages(c, &x, &(lowgemm_output){.struct_size = sizeof(lowgemm_output), .row_list = outputs},
               3);
    for (size_t row = 0; row < ROWS; row++)
        assert_same_bytes(outputs[row], whole + row * 3 % DISTINCT * c->n, c->n * sizeof *whole);
}

TIER_TEST(rows_may_come_from_a_list) {
    for_each_case(13, 100, FILL_RANDOM, check_row_lists);
}

/* ---- Sharing prepared activations ---- */

enum { SHARED_K = 768, MOST_FORMATS = 64 };
static Case others[MOST_FORMATS];
static size_t other_count, shared_count;

static void check_sharing(const Case *c) {
    lowgemm_input x = random_input(c, 2);
    size_t bytes = 0;
    const void *scratch = prepared(c, &x, 1, &bytes);
    for (const Case *other = others; other < others + other_count; other++) {
        size_t start = mark();
        lowgemm_output y = new_output(other, x.rows);
        lowgemm_output alone = new_output(other, x.rows);
        size_t y_bytes = x.rows * other->n * sizeof(float);
        lowgemm_status status = lowgemm_multiply(other->weights, scratch, bytes, &y, 0, 1);
        if (info_of(other->weights).input_key != info_of(c->weights).input_key) {
            expect(status != LOWGEMM_OK, "%s took foreign scratch",
                   lowgemm_class_of(other->weights));
        } else {
            expect(status == lowgemm_matmul(other->weights, &x, &alone, 1), "the statuses differ");
            shared_count += status == LOWGEMM_OK && other->weights != c->weights;
        }
        assert_same_bytes(y.data, alone.data, y_bytes);
        release(start);
    }
}

TIER_TEST(scratch_serves_all_weights_with_its_key_and_no_others) {
    for (other_count = 0; typical_format(other_count); other_count++) {
        expect(other_count < MOST_FORMATS, "too many formats");
        others[other_count] =
            case_of(typical_format(other_count), 1 + other_count % 3, SHARED_K, FILL_RANDOM);
    }
    shared_count = 0;
    if (is_slow())
        for (size_t i = 0; i < 3; i++)
            in_each_mode(case_of(typical_format(4 * i), 1, SHARED_K, FILL_RANDOM), check_sharing);
    else
        for_each_case(1, SHARED_K, FILL_RANDOM, check_sharing);
    expect(shared_count > 0, "nothing was shared");
}

/* Classes pad K to different multiples, and each must find its padding prepared. */
TIER_TEST(scratch_serves_weights_that_pad_k_further) {
    static const char *const formats[] = {"nbits2-64",  "nbits2-64-zpf32",  "nbits4-64",
                                          "nbits2-256", "nbits8-256-zpf16", "qc4w"};
    static const size_t lengths[] = {1, 65, 96, 280};
    other_count = COUNT(formats);
    for (size_t i = 0; i < COUNT(lengths); i++) {
        for (size_t j = 0; j < other_count; j++)
            others[j] = case_of(format_named(formats[j]), 2, lengths[i], FILL_RANDOM);
        shared_count = 0;
        for (size_t j = 0; j < other_count; j++)
            in_each_mode(case_of(format_named(formats[j]), 1, lengths[i], FILL_RANDOM),
                         check_sharing);
        expect(shared_count > 0, "nothing was shared");
        release(0);
    }
}

static uint64_t key_of(const char *format, size_t n, size_t k) {
    return info_of(case_of(format_named(format), n, k, FILL_RANDOM).weights).input_key;
}

TEST(the_key_follows_k_the_block_and_the_order_alone) {
    assert_true(key_of("Q4_0", 16, 512) == key_of("Q8_0", 5, 512));
    assert_true(key_of("Q4_0", 16, 512) == key_of("nbits2-32-zp", 16, 512));
    assert_true(key_of("Q4_K", 16, 512) == key_of("Q6_K", 16, 512));
    assert_true(key_of("Q4_K", 16, 512) == key_of("qc8w", 16, 512));
    assert_true(key_of("Q4_0", 16, 512) != key_of("Q4_K", 16, 512));
    assert_true(key_of("nbits4-32", 16, 511) != key_of("nbits4-32", 16, 512));
    assert_true(key_of("nbits4-32-gidx", 16, 512) != key_of("nbits4-32", 16, 512));
    assert_true(key_of("nbits4-32-gidx", 16, 512) != key_of("nbits4-32-gidx", 16, 512));
}

TEST(scratch_for_another_key_or_for_none_is_refused) {
    Case c = case_of(format_named("Q4_0"), 16, 256, FILL_RANDOM);
    Case other = case_of(format_named("Q4_K"), 16, 256, FILL_RANDOM);
    lowgemm_input x = random_input(&c, 3);
    lowgemm_output y = new_output(&c, 3);
    size_t bytes = 0;
    void *scratch = prepared(&c, &x, 1, &bytes);
    assert_invalid(lowgemm_multiply(other.weights, scratch, bytes, &y, 0, 1), "scratch");
    for (int filler = 0; filler <= POISON; filler += POISON) {
        memset(scratch, filler, bytes);
        assert_invalid(lowgemm_multiply(c.weights, scratch, bytes, &y, 0, 1), "scratch");
    }
    assert_untouched(y.data, 3 * c.n * sizeof(float));
}

TEST(a_plan_splits_large_products_only) {
    Case small = case_of(format_named("Q4_0"), 16, 32, FILL_RANDOM);
    Case large = case_of(format_named("Q4_0"), 2048, 2048, FILL_RANDOM);
    lowgemm_input x = input_of(&small, 1, NULL);
    assert_int_equal(plan_of(&small, &x, 8).prepare_parts, 1);
    assert_int_equal(plan_of(&small, &x, 8).multiply_parts, 1);
    x.rows = 512;
    assert_true(plan_of(&large, &x, 8).prepare_parts >= 8);
    assert_true(plan_of(&large, &x, 8).multiply_parts >= 8);
}
