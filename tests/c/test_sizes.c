/* Huge matrices. Their sources are unwritten memory, which reads as zeros and takes no room, but
 * for a few rows around 2^31 weights and 4 GiB. An index that wraps would move or lose those rows.
 * With ALL_SIZES set, every family of formats goes past 4 GiB, and not only GGUF. */
#include "cases.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define GIB ((size_t)1 << 30)

static void *reserve(size_t bytes) {
    void *zeros =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    expect(zeros != MAP_FAILED, "cannot reserve %zu bytes", bytes);
    prefer_huge_pages(zeros, bytes);
    return zeros;
}

static size_t peak_bytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (size_t)usage.ru_maxrss * 1024;
}

enum { K = 1 << 16, MARKS = 6 };

/* The rows of `few`, spread out to `marks`. */
static Tensor spread(Tensor few, size_t n, const size_t *marks) {
    if (!few.data) return few;
    size_t row_bytes = few.bytes / MARKS;
    Tensor tensor = {.data = reserve(n * row_bytes), .bytes = n * row_bytes};
    for (size_t i = 0; i < MARKS; i++)
        memcpy(tensor.data + marks[i] * row_bytes, few.data + i * row_bytes, row_bytes);
    return tensor;
}

static void assert_only_marks(Case huge, Case few, const size_t *marks, size_t rows,
                              lowgemm_compute compute) {
    huge.compute = few.compute = compute;
    lowgemm_input x = random_input(&few, rows);
    const float *answers = product(&few, &x, 1);
    const float *y = product(&huge, &x, 0);
    for (size_t row = 0; row < rows; row++)
        for (size_t n = 0, next = 0; n < huge.n; n++) {
            float answer = n == marks[next] ? answers[row * MARKS + next++] : 0;
            expect(y[row * huge.n + n] == answer, "%s: Y[%zu][%zu] is %g, not %g",
                   mode_name(compute), row, n, y[row * huge.n + n], answer);
        }
}

static void check_past_4_gib(const void *format_name) {
    Case few = case_of(format_named(format_name), MARKS, K, FILL_RANDOM);
    size_t at_4_gib = 4 * GIB / (few.source->codes.bytes / MARKS);
    size_t n = at_4_gib + 37;
    size_t marks[MARKS] = {1, 2 * GIB / K - 1, 2 * GIB / K, at_4_gib - 1, at_4_gib + 1, n - 1};
    Source source = {.format = few.source->format,
                     .n = n,
                     .k = K,
                     .codes = spread(few.source->codes, n, marks),
                     .scales = spread(few.source->scales, n, marks),
                     .zero_points = spread(few.source->zero_points, n, marks)};
    lowgemm_weights *weights = NULL;
    assert_ok(source_pack(&source, &weights));
    Case huge = case_with(weights);
    assert_true(info_of(weights).bytes > 4 * GIB);
    assert_only_marks(huge, few, marks, 1, LOWGEMM_COMPUTE_INT8);
    if (getenv("ALL_SIZES")) {
        assert_only_marks(huge, few, marks, 9, LOWGEMM_COMPUTE_INT8_ROW);
        assert_only_marks(huge, few, marks, 1, LOWGEMM_COMPUTE_FP32);
        if (info_of(weights).bits == 2) assert_only_marks(huge, few, marks, 1, LOWGEMM_COMPUTE_LUT);
    }
    expect(peak_bytes() < source_bytes(&source) / 100 * 115, "peaked at %zu bytes", peak_bytes());
}

TEST(a_matrix_past_4_gib_is_right_and_is_held_once) {
    if ((size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE) < 7 * GIB)
        skip_because("needs 7 GiB of memory");
    static const char *const formats[] = {"Q8_0", "nbits2-128-zp", "qc4w"};
    for (size_t i = 0; i < (getenv("ALL_SIZES") ? COUNT(formats) : 1); i++)
        in_child(check_past_4_gib, formats[i]);
}

/* Three rows, of which the last starts past 2^32 elements. */
static void check_far_rows(const Case *c) {
    size_t stride = 2 * GIB + 5;
    size_t bytes = 3 * stride * sizeof(float);
    float *room = reserve(bytes);
    lowgemm_input x = random_input(c, 3);
    const float *answers = product(c, &x, 1);
    for (size_t row = 0; row < 3; row++)
        memcpy(room + row * stride, (const float *)x.data + row * c->k, c->k * sizeof *room);
    x.data = room;
    x.stride = stride;
    lowgemm_output y = {.struct_size = sizeof y, .data = room + c->k, .stride = stride};
    assert_ok(lowgemm_matmul(c->weights, &x, &y, 1));
    for (size_t row = 0; row < 3; row++)
        assert_same_bytes(room + c->k + row * stride, answers + row * c->n, c->n * sizeof *room);
    munmap(room, bytes);
}

TIER_TEST(rows_may_lie_gigabytes_apart) {
    in_each_mode(case_of(format_named("nbits2-32"), 20, 64, FILL_RANDOM), check_far_rows);
}

/* Every weight is 1, and a few activations are 127. */
TEST(the_longest_k_is_right) {
    size_t k = (size_t)1 << 24;
    lowgemm_nbits source = {.struct_size = sizeof source,
                            .n = 1,
                            .k = k,
                            .bits = 2,
                            .block_size = 256,
                            .codes = buffer(k / 4),
                            .codes_bytes = k / 4,
                            .scales = floats(k / 256, 1),
                            .scales_bytes = k / 256 * sizeof(float)};
    lowgemm_weights *weights = NULL;
    assert_ok(lowgemm_from_nbits(&source, &weights));
    Case c = case_with(weights);
    float *data = reserve(k * sizeof *data);
    data[0] = data[k / 2] = data[k - 1] = 127;
    for (size_t mode = 0; mode < MODES; mode++) {
        c.compute = (lowgemm_compute)mode;
        lowgemm_input x = input_of(&c, 1, data);
        float y = *product(&c, &x, 1);
        /* int8_row subtracts its zero point's share, here 2^31, in fp32. */
        float tolerance = c.compute == LOWGEMM_COMPUTE_INT8_ROW ? 2 : 0.01F;
        expect(fabsf(y - 381) < tolerance, "%s gives %g, not 381", mode_name(mode), y);
    }
    munmap(data, k * sizeof *data);
}

TEST(very_many_rows_are_right) {
    enum { DISTINCT = 7, REPEATS = 10000 };
    Case c = case_of(format_named("Q4_0"), 3, 32, FILL_RANDOM);
    lowgemm_input x = random_input(&c, DISTINCT);
    const float *answers = product(&c, &x, 1);
    size_t count = DISTINCT * c.k;
    float *data = buffer(REPEATS * count * sizeof *data);
    for (size_t i = 0; i < REPEATS; i++) memcpy(data + i * count, x.data, count * sizeof *data);
    x = input_of(&c, REPEATS * DISTINCT, data);
    lowgemm_output staged = new_output(&c, x.rows);
    run_stages(&c, &x, &staged, 3);
    const float *y = product(&c, &x, 1);
    assert_same_bytes(staged.data, y, x.rows * c.n * sizeof *y);
    for (size_t i = 0; i < REPEATS; i++)
        assert_same_bytes(y + i * DISTINCT * c.n, answers, DISTINCT * c.n * sizeof *y);
}

static size_t scratch_for(const Case *c, size_t rows, size_t threads) {
    lowgemm_input x = input_of(c, rows, NULL);
    return plan_of(c, &x, threads).scratch_bytes;
}

TEST(memory_grows_no_faster_than_the_work) {
    const Format *format = format_named("nbits2-32");
    Case usual = case_of(format, 64, 1024, FILL_RANDOM);
    Case wide = case_of(format, 640, 1024, FILL_RANDOM);
    Case long_k = case_of(format, 64, 10240, FILL_RANDOM);
    assert_true(info_of(wide.weights).bytes <= 10 * info_of(usual.weights).bytes);
    assert_true(info_of(long_k.weights).bytes <= 10 * info_of(usual.weights).bytes);
    for (size_t mode = 0; mode < MODES; mode++) {
        usual.compute = wide.compute = long_k.compute = (lowgemm_compute)mode;
        size_t bytes = scratch_for(&usual, 512, 1);
        assert_true(bytes <= 5 * 512 * 1024);
        assert_int_equal(scratch_for(&wide, 512, 64), bytes);
        assert_true(scratch_for(&long_k, 512, 1) <= 10 * bytes);
        assert_true(scratch_for(&usual, 5120, 1) <= 10 * bytes);
        assert_in_range(scratch_for(&usual, INT32_MAX, 8), 1024 * (size_t)INT32_MAX, bytes << 22);
    }
}
