/* Packing into the caller's memory, adopting it, and the library's own memory. */
#include "cases.h"

#include <pthread.h>
#include <unistd.h>

typedef struct {
    uint8_t *data;
    size_t bytes;
} Block;

/* The last part comes first. */
static Block packed_in_parts(const lowgemm_source *source, size_t parts, int filler) {
    Block block;
    assert_ok(lowgemm_packed_bytes(source, &block.bytes));
    block.data = memset(buffer(block.bytes), filler, block.bytes);
    for (size_t part = parts; part-- > 0;)
        assert_ok(lowgemm_pack(source, block.data, block.bytes, part, parts));
    return block;
}

static Block block_of(const Source *source) {
    Description description;
    source_describe(source, &description);
    return packed_in_parts(&description.any, 1, POISON);
}

static Case adopted(Block block, lowgemm_compute compute) {
    lowgemm_weights *weights = NULL;
    assert_ok(lowgemm_adopt(block.data, block.bytes, &weights));
    Case c = case_with(weights);
    c.compute = compute;
    return c;
}

static void assert_same_products(const Case *a, const Case *b) {
    assert_int_equal(info_of(a->weights).input_key, info_of(b->weights).input_key);
    assert_int_equal(info_of(a->weights).bytes, info_of(b->weights).bytes);
    for (size_t rows = 1; rows <= 33; rows += 32) {
        const lowgemm_input x = random_input(a, rows);
        assert_same_bytes(product(a, &x, 1), product(b, &x, 1), rows * a->n * sizeof(float));
    }
}

static void check_moved_block(const Case *c) {
    const Block block = block_of(c->source);
    const size_t shift = 4 + 4 * (c->k % 15); /* off the cache lines */
    const Block moved = {memcpy(buffer(block.bytes + shift), block.data, block.bytes), block.bytes};
    memset(block.data, POISON, block.bytes);
    const Case other = adopted(moved, c->compute);
    assert_same_products(c, &other);
}

TIER_TEST(a_block_that_was_moved_gives_the_bits_of_the_librarys_own) {
    for_each_case(35, 300, FILL_RANDOM, check_moved_block);
}

TIER_TEST(any_count_of_parts_writes_the_same_bytes_and_all_of_them) {
    for (size_t i = 0; typical_format(i); i++) {
        if (is_left_to_the_plain_build()) continue;
        const Source *source = case_of(typical_format(i), 100, 300, FILL_RANDOM).source;
        Description description;
        source_describe(source, &description);
        const Block whole = block_of(source);
        for (size_t parts = 2; parts <= 11; parts += 3)
            assert_same_bytes(packed_in_parts(&description.any, parts, 0).data, whole.data,
                              whole.bytes);
        release(0);
    }
}

static lowgemm_matrix matrix_of(size_t n, size_t k) {
    float *values = floats(n * k, 0);
    for (size_t i = 0; i < n * k; i++) values[i] = (float)(i * 7919 % 101) - 50;
    return (lowgemm_matrix){.struct_size = sizeof(lowgemm_matrix),
                            .n = n,
                            .k = k,
                            .data = values,
                            .data_bytes = n * k * sizeof *values};
}

TEST(floats_are_quantized_in_parts_and_each_part_checks_its_own) {
    const lowgemm_matrix matrix = matrix_of(40, 100);
    const lowgemm_source source = {.struct_size = sizeof source, .matrix = &matrix};
    lowgemm_weights *weights = NULL;
    assert_ok(lowgemm_quantize(&matrix, &weights));
    const Block block = packed_in_parts(&source, 3, POISON);
    const Case own = case_with(weights), other = adopted(block, own.compute);
    assert_same_products(&own, &other);

    void *memory = buffer(block.bytes);
    ((float *)matrix.data)[39 * 100 + 5] = NAN;
    assert_invalid(lowgemm_pack(&source, memory, block.bytes, 2, 3), "data[39][5]");
    assert_untouched(memory, block.bytes);
}

/* A caller may give up a source's rows as it goes. */
TEST(a_part_reads_no_row_before_its_share) {
    for (size_t parts = 2; parts <= 23; parts += 3) {
        const lowgemm_matrix matrix = matrix_of(200, 32);
        const lowgemm_source source = {.struct_size = sizeof source, .matrix = &matrix};
        const Block whole = packed_in_parts(&source, 1, POISON);
        void *memory = buffer(whole.bytes);
        for (size_t part = 0; part < parts; part++) {
            for (size_t row = 0; row < matrix.n * part / parts; row++)
                ((float *)matrix.data)[row * matrix.k] = NAN;
            assert_ok(lowgemm_pack(&source, memory, whole.bytes, part, parts));
        }
        assert_same_bytes(memory, whole.data, whole.bytes);
    }
}

TEST(the_size_is_known_before_any_tensor_is) {
    for (size_t i = 0; typical_format(i); i++) {
        const Case c = case_of(typical_format(i), 17, 300, FILL_RANDOM);
        Description d = {0};
        source_describe(c.source, &d);
        d.ggml.data = d.nbits.codes = d.nbits.scales = d.nbits.zero_points = d.nbits.g_idx = NULL;
        d.xnnpack.codes = d.xnnpack.scales = NULL;
        d.ggml.data_bytes = d.nbits.codes_bytes = d.xnnpack.scales_bytes = 0;
        size_t bytes = 0;
        assert_ok(lowgemm_packed_bytes(&d.any, &bytes));
        assert_int_equal(bytes, info_of(c.weights).bytes);
        assert_invalid(lowgemm_pack(&d.any, buffer(bytes), bytes, 0, 1), "expected");
    }
}

TEST(bad_arguments_are_named_and_nothing_is_written) {
    Description d;
    source_describe(case_of(format_named("Q4_0"), 20, 64, FILL_RANDOM).source, &d);
    const Block block = packed_in_parts(&d.any, 1, POISON);
    const size_t bytes = block.bytes;
    uint8_t *memory = buffer(bytes + 4);
    assert_invalid(lowgemm_packed_bytes(&d.any, NULL), "bytes");
    assert_invalid(lowgemm_pack(NULL, memory, bytes, 0, 1), "source");
    assert_invalid(lowgemm_pack(&d.any, NULL, bytes, 0, 1), "memory");
    assert_invalid(lowgemm_pack(&d.any, memory, bytes - 1, 0, 1), "memory_bytes");
    assert_invalid(lowgemm_pack(&d.any, memory + 1, bytes, 0, 1), "alignment");
    assert_invalid(lowgemm_pack(&d.any, memory, bytes, 0, 0), "parts");
    assert_invalid(lowgemm_pack(&d.any, memory, bytes, 2, 2), "part");
    d.any.nbits = &d.nbits;
    assert_invalid(lowgemm_pack(&d.any, memory, bytes, 0, 1), "expected one of");
    d.any.nbits = NULL, d.any.ggml = NULL;
    assert_invalid(lowgemm_pack(&d.any, memory, bytes, 0, 1), "expected one of");
    assert_untouched(memory, bytes + 4);

    lowgemm_weights *weights = NULL;
    assert_invalid(lowgemm_adopt(NULL, bytes, &weights), "memory");
    assert_invalid(lowgemm_adopt(block.data, bytes, NULL), "weights");
    assert_invalid(lowgemm_adopt(block.data, bytes - 1, &weights), "memory_bytes");
    assert_invalid(lowgemm_adopt(buffer(8), 8, &weights), "memory_bytes");
    assert_invalid(lowgemm_adopt(memory, bytes, &weights), "what lowgemm_pack wrote");
    block.data[8]++;
    assert_refused(lowgemm_adopt(block.data, bytes, &weights), LOWGEMM_UNSUPPORTED, "version");
    assert_null(weights);
}

/* The block ends at an unreadable page. */
static void use_if_adopted(Block block) {
    lowgemm_weights *weights = NULL;
    if (lowgemm_adopt(block.data, block.bytes, &weights) != LOWGEMM_OK) return;
    const size_t earlier = mark();
    const Case c = case_with(weights);
    assert_true(info_of(weights).bytes <= block.bytes);
    const lowgemm_input x = random_input(&c, 1);
    product(&c, &x, 1);
    assert_ok(lowgemm_dequantize_rows(weights, c.n - 1, 1, floats(c.k, 0), c.k * sizeof(float)));
    release(earlier);
}

TEST(a_damaged_block_is_refused_or_stays_within_its_bytes) {
    static const char *const names[] = {"Q6_K", "Q2_0", "nbits2-32-gidx", "nbits4-128"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const Block block = block_of(case_of(format_named(names[i]), 17, 300, FILL_RANDOM).source);
        for (size_t byte = 0; byte < 64; byte++)
            for (int bit = 0; bit < 8; bit++) {
                uint8_t *at = block.data + (byte < 48 ? byte : block.bytes - 64 + byte);
                note("%s, bit %d of byte %zu", names[i], bit, (size_t)(at - block.data));
                *at ^= (uint8_t)(1 << bit);
                use_if_adopted(block);
                *at ^= (uint8_t)(1 << bit);
            }
    }
}

/* ---- The library's own memory ---- */

static size_t count_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps) skip_because("there is no /proc/self/maps");
    size_t lines = 0;
    for (int letter; (letter = getc(maps)) != EOF;) lines += letter == '\n';
    fclose(maps);
    return lines;
}

typedef struct {
    long addresses, resident;
} Megabytes;

static Megabytes memory_in_use(void) {
    char text[128] = "", *rest;
    FILE *file = fopen("/proc/self/statm", "r");
    assert_true(file && fgets(text, sizeof text, file));
    fclose(file);
    const long pages = (1 << 20) / sysconf(_SC_PAGESIZE), all = strtol(text, &rest, 10);
    return (Megabytes){all / pages, strtol(rest, NULL, 10) / pages};
}

TEST(many_large_matrices_take_few_mappings_and_give_their_memory_back) {
    if (is_slow()) skip_because("it packs a gigabyte");
    static lowgemm_weights *weights[400];
    const Case c = case_of(format_named("Q4_0"), 1024, 4096, FILL_RANDOM);
    const size_t mappings = count_mappings();
    const Megabytes before = memory_in_use();
    const long all = (long)(COUNT(weights) * info_of(c.weights).bytes >> 20);
    for (size_t i = 0; i < COUNT(weights); i++) assert_ok(source_pack(c.source, &weights[i]));
    assert_in_range(count_mappings(), 1, mappings + 39);
    assert_true(memory_in_use().resident - before.resident < all + all / 20);

    for (size_t i = 0; i < COUNT(weights); i += 2) lowgemm_free(weights[i]);
    assert_in_range(count_mappings(), 1, mappings + 39);
    assert_true(memory_in_use().resident - before.resident < all / 2 + all / 20);
    const Case survivor = case_with(weights[1]);
    assert_same_products(&c, &survivor);
    for (size_t i = 3; i < COUNT(weights); i += 2) lowgemm_free(weights[i]);
    assert_true(memory_in_use().resident - before.resident < 20);
    assert_true(memory_in_use().addresses - before.addresses < 140);
}

typedef struct {
    const Case *c;
    const float *last_row;
    bool right;
} Churn;

static void *pack_and_free(void *argument) {
    Churn *churn = argument;
    lowgemm_weights *held[3] = {0};
    float row[1024];
    for (size_t i = 0; i < 60; i++) {
        lowgemm_weights **weights = &held[i % 3];
        if (*weights)
            churn->right &=
                !lowgemm_dequantize_rows(*weights, churn->c->n - 1, 1, row, sizeof row) &&
                same_bytes(row, churn->last_row, sizeof row);
        lowgemm_free(*weights);
        churn->right &= source_pack(churn->c->source, weights) == LOWGEMM_OK;
    }
    for (size_t i = 0; i < 3; i++) lowgemm_free(held[i]);
    return NULL;
}

TEST(threads_pack_and_free_side_by_side) {
    const Case c = case_of(format_named("Q8_0"), 80, 1024, FILL_RANDOM);
    float *row = floats(c.k, 0);
    assert_ok(lowgemm_dequantize_rows(c.weights, c.n - 1, 1, row, c.k * sizeof *row));
    pthread_t threads[4];
    Churn churns[4];
    for (size_t i = 0; i < COUNT(threads); i++) {
        churns[i] = (Churn){&c, row, true};
        assert_int_equal(pthread_create(&threads[i], NULL, pack_and_free, &churns[i]), 0);
    }
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < COUNT(threads); i++) assert_true(churns[i].right);
}

/* ---- The stack ---- */

typedef struct {
    Description description;
    lowgemm_matrix matrix;
    const Source *source;
    void *room;
    bool right;
} Errand;

static void *pack_and_read_back(void *argument) {
    Errand *errand = argument;
    const size_t n = errand->source->n, k = errand->source->k;
    lowgemm_weights *weights = NULL, *quantized = NULL;
    lowgemm_nbits layout = {.struct_size = sizeof layout};
    uint8_t *room = errand->room;
    errand->right = !source_pack(errand->source, &weights) &&
                    !lowgemm_pack(&errand->description.any, room, 4 * n * k, 0, 1) &&
                    !lowgemm_dequantize(weights, errand->room, 4 * n * k) &&
                    (!errand->description.any.ggml ||
                     !lowgemm_to_ggml(weights, 0, n, room, errand->source->codes.bytes)) &&
                    !lowgemm_quantize(&errand->matrix, &quantized) &&
                    !lowgemm_nbits_layout(quantized, &layout) &&
                    !lowgemm_to_nbits(quantized, room, layout.codes_bytes,
                                      room + layout.codes_bytes, layout.scales_bytes, NULL, 0);
    lowgemm_free(weights);
    lowgemm_free(quantized);
    return NULL;
}

TEST(packing_and_reading_back_fit_a_small_stack) {
    if (SANITIZED) skip_because("sanitizers enlarge the frames");
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (pthread_attr_setstacksize(&attributes, 64 << 10))
        skip_because("no stack may be this small");
    for (size_t i = 0; typical_format(i); i++) {
        const Case c = case_of(typical_format(i), 80, 600, FILL_RANDOM);
        Errand errand = {
            .matrix = matrix_of(20, 300), .source = c.source, .room = floats(c.n * c.k, 0)};
        source_describe(c.source, &errand.description);
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, &attributes, pack_and_read_back, &errand), 0);
        pthread_join(thread, NULL);
        assert_true(errand.right);
    }
    pthread_attr_destroy(&attributes);
}
