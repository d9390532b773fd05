/* What the library allocates, and what it does when it can't. The linker sends malloc() and free()
 * here, and the library uses no other allocator, but for the arenas of large weights. */
#include "cases.h"

void *__real_malloc(size_t bytes);
void __real_free(void *memory);

static _Thread_local struct {
    bool watching;
    size_t failing; /* counted from 1; 0 for none */
    size_t calls, live, bytes, largest;
} heap;

void *__wrap_malloc(size_t bytes) {
    if (!heap.watching) return __real_malloc(bytes);
    if (++heap.calls == heap.failing) return NULL;
    heap.live++;
    heap.bytes += bytes;
    if (bytes > heap.largest) heap.largest = bytes;
    /* Nothing may count on fresh memory being zero. */
    return memset(__real_malloc(bytes), POISON, bytes);
}

void __wrap_free(void *memory) {
    heap.live -= heap.watching && memory;
    __real_free(memory);
}

static void watch(size_t failing) {
    memset(&heap, 0, sizeof heap);
    heap.failing = failing;
    heap.watching = true;
}

typedef lowgemm_status Call(const void *argument, void *output);

/* Fails the first allocation, then the second, until the call succeeds. Returns how many failed. */
static size_t fail_each_allocation(Call *call, const void *argument, void *output, size_t bytes) {
    for (size_t failing = 1;; failing++) {
        forget_error();
        watch(failing);
        lowgemm_status status = call(argument, output);
        heap.watching = false;
        if (heap.calls < failing) {
            assert_ok(status);
            return failing - 1;
        }
        expect(status == LOWGEMM_NO_MEMORY && strstr(lowgemm_last_error(), "memory"),
               "allocation %zu gave status %d, \"%s\"", failing, status, lowgemm_last_error());
        expect(heap.live == 0, "allocation %zu leaked %zu others", failing, heap.live);
        assert_untouched(output, bytes);
    }
}

static void assert_packing_fails_cleanly(Call *pack, const void *source) {
    lowgemm_weights **weights = buffer(sizeof(void *));
    assert_true(fail_each_allocation(pack, source, weights, sizeof(void *)) > 0);
    heap.watching = true;
    lowgemm_free(*weights);
    heap.watching = false;
    assert_int_equal(heap.live, 0);
}

static lowgemm_status pack(const void *source, void *weights) {
    return source_pack(source, weights);
}

static lowgemm_status quantize(const void *matrix, void *weights) {
    return lowgemm_quantize(matrix, weights);
}

TEST(packing_survives_each_failed_allocation) {
    for (size_t i = 0; typical_format(i); i++)
        assert_packing_fails_cleanly(pack, case_of(typical_format(i), 17, 300, FILL_RANDOM).source);
    lowgemm_matrix matrix = {.struct_size = sizeof matrix,
                             .n = 3,
                             .k = 100,
                             .data = floats(300, 1),
                             .data_bytes = 300 * sizeof(float)};
    assert_packing_fails_cleanly(quantize, &matrix);
}

typedef struct {
    const Case *c;
    lowgemm_input x;
    size_t threads;
} Product;

static lowgemm_status multiply(const void *argument, void *data) {
    const Product *p = argument;
    lowgemm_output y = {.struct_size = sizeof y, .data = data};
    return lowgemm_matmul(p->c->weights, &p->x, &y, p->threads);
}

static void check_failing_products(const Case *c) {
    size_t failures = 0;
    for (size_t rows = 1; rows <= 256; rows *= 16)
        for (size_t threads = 1; threads <= 2; threads++) {
            Product p = {c, random_input(c, rows), threads};
            size_t bytes = rows * c->n * sizeof(float);
            void *y = buffer(bytes);
            failures += fail_each_allocation(multiply, &p, y, bytes);
            assert_int_equal(heap.live, 0);
            assert_same_bytes(y, product(c, &p.x, 1), bytes);
        }
    assert_true(failures > 0);
}

TEST(multiplying_survives_each_failed_allocation) {
    in_each_mode(case_of(format_named("nbits2-32-gidx"), 16, 256, FILL_RANDOM),
                 check_failing_products);
}

static bool at_once(void *context) {
    (void)context;
    return true;
}

TEST(a_stopped_call_leaks_nothing) {
    const lowgemm_executor stops = {.struct_size = sizeof stops, .should_stop = at_once};
    const Case c = case_of(format_named("nbits2-32-gidx"), 9000, 1000, FILL_RANDOM);
    const lowgemm_input x = random_input(&c, 32);
    const lowgemm_output y = new_output(&c, x.rows);
    Description description;
    source_describe(c.source, &description);
    lowgemm_weights *weights = NULL;
    watch(0);
    assert_int_equal(lowgemm_pack_on(&description.any, &stops, &weights), LOWGEMM_STOPPED);
    assert_int_equal(lowgemm_matmul_on(&(lowgemm_product){c.weights, &y}, 1, &x, &stops),
                     LOWGEMM_STOPPED);
    heap.watching = false;
    assert_true(heap.calls >= 3 && heap.live == 0 && !weights);
}

static void check_nothing_is_allocated(const Case *c) {
    lowgemm_input x = random_input(c, 9);
    lowgemm_output y = new_output(c, x.rows);
    float *values = floats(c->n * c->k, 0);
    watch(0);
    run_stages(c, &x, &y, 2);
    assert_ok(lowgemm_dequantize(c->weights, values, c->n * c->k * sizeof *values));
    heap.watching = false;
    assert_int_equal(heap.calls, 0);
}

TIER_TEST(stages_allocate_nothing) {
    for_each_case(5, 64, FILL_RANDOM, check_nothing_is_allocated);
}

static void check_dirty_memory(const Case *c) {
    lowgemm_weights *weights = NULL;
    lowgemm_input x = random_input(c, 2);
    const float *usual = product(c, &x, 1);
    watch(0);
    assert_ok(source_pack(c->source, &weights));
    Case dirty = case_with(weights);
    const float *y = product(&dirty, &x, 1);
    heap.watching = false;
    assert_same_bytes(y, usual, x.rows * c->n * sizeof *y);
    for (size_t at = 0; at < x.rows * c->n; at++) expect(isfinite(y[at]), "read unset memory");
}

TIER_TEST(fresh_memory_may_hold_anything) {
    for_each_case(5, 7, FILL_RANDOM, check_dirty_memory);
}

TEST(packing_makes_no_unpacked_copy) {
    for (size_t i = 0; typical_format(i); i++) {
        if (is_left_to_the_plain_build()) continue;
        Case c = case_of(typical_format(i), 256, 1536, FILL_RANDOM);
        lowgemm_weights *weights = NULL;
        watch(0);
        assert_ok(source_pack(c.source, &weights));
        heap.watching = false;
        size_t packed = info_of(keep(weights)).bytes;
        /* TQ1_0 widens from 1.6 bits to 2. */
        double growth = strcmp(c.source->format->name, "TQ1_0") == 0 ? 1.25 : 1.05;
        if (strncmp(c.source->format->name, "IQ", 2) == 0 && info_of(weights).bits < 4)
            growth = 1.1;
        expect(packed <= growth * (double)source_bytes(c.source), "%zu bytes grew to %zu",
               source_bytes(c.source), packed);
        expect(heap.largest <= packed + 1024, "reports %zu bytes of %zu", packed, heap.largest);
        expect(heap.bytes - heap.largest <= 16 * c.k, "took %zu more", heap.bytes - heap.largest);
        release(0);
    }
}

TEST(shapes_past_the_limits_are_refused_before_allocating) {
    static const size_t shapes[][2] = {
        {(1 << 28) + 1, 32}, {1, (1 << 24) + 32}, {1 << 28, 1 << 13}};
    lowgemm_weights *weights = NULL;
    const void *data = buffer(0);
    for (size_t i = 0; i < COUNT(shapes); i++) {
        size_t n = shapes[i][0];
        size_t k = shapes[i][1];
        lowgemm_matrix matrix = {
            .struct_size = sizeof matrix, .n = n, .k = k, .data = data, .data_bytes = n * k * 4};
        watch(0);
        assert_invalid(lowgemm_from_ggml("Q4_0", data, n * k / 32 * 18, n, k, &weights),
                       "expected");
        assert_invalid(lowgemm_quantize(&matrix, &weights), "expected");
        heap.watching = false;
        assert_int_equal(heap.calls, 0);
    }
}
