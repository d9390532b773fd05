/* A program built against a later header passes larger structs. That must work as long as it sets
 * nothing that this version doesn't know. */
#include "cases.h"

enum { N = 2, K = 32, TAIL = 24 };

static Case c;
static lowgemm_input x;
static lowgemm_output y;
static void *scratch;
static size_t scratch_bytes;

typedef lowgemm_status Call(void *given);

/* A copy that claims `size` bytes and has no more, with zeros after the known ones. */
static unsigned char *resized(const void *valid, size_t size) {
    size_t known = *(const size_t *)valid;
    unsigned char *copy = memset(buffer(size), 0, size);
    memcpy(copy, valid, known < size ? known : size);
    memcpy(copy, &size, sizeof size);
    return copy;
}

static void assert_wrong_sizes_are_refused(Call *call, const void *valid) {
    size_t known = *(const size_t *)valid;
    for (size_t size = sizeof size; size < known; size += sizeof size)
        assert_invalid(call(resized(valid, size)), "struct_size");
    /* What a caller who forgot the field may pass. */
    static const size_t unset[] = {0, 0x7ffc00000000, SIZE_MAX};
    for (size_t i = 0; i < COUNT(unset); i++)
        assert_invalid(call(copy_of(&unset[i], sizeof unset[i])), "struct_size");
}

static void check_argument(Call *call, const void *valid) {
    size_t known = *(const size_t *)valid;
    assert_wrong_sizes_are_refused(call, valid);
    assert_ok(call(resized(valid, known + TAIL)));
    for (size_t at = known; at < known + TAIL; at++) {
        unsigned char *larger = resized(valid, known + TAIL);
        larger[at] = 1;
        assert_refused(call(larger), LOWGEMM_UNSUPPORTED, "struct_size");
    }
}

/* The library fills in what it knows, and leaves the size and the rest alone. */
static void check_result(Call *call, void *empty) {
    size_t known = *(const size_t *)empty;
    assert_wrong_sizes_are_refused(call, empty);
    unsigned char *larger = resized(empty, known + TAIL);
    memset(larger + sizeof known, POISON, known + TAIL - sizeof known);
    assert_ok(call(larger));
    assert_ok(call(empty));
    assert_int_equal(*(size_t *)larger, known + TAIL);
    assert_same_bytes(larger + sizeof known, (char *)empty + sizeof known, known - sizeof known);
    assert_untouched(larger + known, TAIL);
}

#define DEFINE_CALL(name, expression)                                                              \
    static lowgemm_status name(void *given) {                                                      \
        return expression;                                                                         \
    }

static lowgemm_weights *packed;

static lowgemm_status kept(lowgemm_status status) {
    if (status == LOWGEMM_OK) keep(packed);
    return status;
}

DEFINE_CALL(from_nbits, kept(lowgemm_from_nbits(given, &packed)))
DEFINE_CALL(from_xnnpack, kept(lowgemm_from_xnnpack(given, &packed)))
DEFINE_CALL(quantize, kept(lowgemm_quantize(given, &packed)))

TEST(sources_may_grow) {
    const float *data = floats(N * K, 1);
#define SOURCE(type, ...) (&(type){.struct_size = sizeof(type), .n = N, .k = K, __VA_ARGS__})
#define TENSORS                                                                                    \
    .codes = data, .codes_bytes = N * K / 2, .scales = data, .scales_bytes = N * sizeof *data
    check_argument(from_nbits, SOURCE(lowgemm_nbits, TENSORS));
    check_argument(from_xnnpack, SOURCE(lowgemm_xnnpack, TENSORS));
    check_argument(quantize,
                   SOURCE(lowgemm_matrix, .data = data, .data_bytes = N * K * sizeof *data));
}

static void make_product(void) {
    c = case_of(format_named("Q4_0"), N, K, FILL_RANDOM);
    x = random_input(&c, 1);
    y = new_output(&c, 1);
    scratch_bytes = plan_of(&c, &x, 1).scratch_bytes;
    scratch = buffer(scratch_bytes);
}

DEFINE_CALL(matmul_x, lowgemm_matmul(c.weights, given, &y, 1))
DEFINE_CALL(matmul_y, lowgemm_matmul(c.weights, &x, given, 1))
DEFINE_CALL(plan_x, lowgemm_plan(c.weights, given, 1,
                                 &(lowgemm_stages){.struct_size = sizeof(lowgemm_stages)}))
DEFINE_CALL(prepare_x, lowgemm_prepare(c.weights, given, scratch, scratch_bytes, 0, 1))
DEFINE_CALL(multiply_y, lowgemm_multiply(c.weights, scratch, scratch_bytes, given, 0, 1))

TEST(inputs_and_outputs_may_grow) {
    make_product();
    check_argument(matmul_x, &x);
    check_argument(matmul_y, &y);
    check_argument(plan_x, &x);
    check_argument(prepare_x, &x);
    check_argument(multiply_y, &y);
    assert_same_bytes(y.data, product(&c, &x, 1), N * sizeof(float));
}

DEFINE_CALL(describe, lowgemm_describe(c.weights, given))
DEFINE_CALL(nbits_layout, lowgemm_nbits_layout(c.weights, given))
DEFINE_CALL(plan, lowgemm_plan(c.weights, &x, 1, given))

TEST(results_may_grow) {
    make_product();
    check_result(describe, &(lowgemm_info){.struct_size = sizeof(lowgemm_info)});
    check_result(nbits_layout, &(lowgemm_nbits){.struct_size = sizeof(lowgemm_nbits)});
    check_result(plan, &(lowgemm_stages){.struct_size = sizeof(lowgemm_stages)});
}
