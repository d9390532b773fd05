/* A program built against another header passes smaller or larger structs. Each struct here ends at
 * an unreadable page, so touching a byte beyond its struct_size is a fault. */
#include "cases.h"

enum { N = 2, K = 32, TAIL = 24, MOST_FIELDS = 10 };

/* Where the last required field lies, and each later one. */
typedef struct {
    struct {
        size_t start, end;
    } at[MOST_FIELDS];
} Fields;

#define FIELD(name)                                                                                \
    { offsetof(STRUCT, name), offsetof(STRUCT, name) + sizeof(((STRUCT *)0)->name) }
#define STRUCT lowgemm_nbits
static const Fields NBITS = {{FIELD(scales_bytes), FIELD(zero_points), FIELD(zero_points_bytes),
                              FIELD(g_idx), FIELD(g_idx_bytes), FIELD(scale_type),
                              FIELD(zero_point_type)}};
#undef STRUCT
#define STRUCT lowgemm_xnnpack
static const Fields XNNPACK = {{FIELD(scales_bytes), FIELD(scale_type)}};
#undef STRUCT
#define STRUCT lowgemm_matrix
static const Fields MATRIX = {
    {FIELD(data_bytes), FIELD(stride), FIELD(type), FIELD(asymmetric), FIELD(importance)}};
#undef STRUCT
#define STRUCT lowgemm_input
static const Fields INPUT = {{FIELD(data), FIELD(stride), FIELD(row_list), FIELD(row_scales),
                              FIELD(row_zero_points), FIELD(type), FIELD(compute)}};
#undef STRUCT
#define STRUCT lowgemm_output
static const Fields OUTPUT = {{FIELD(data), FIELD(stride), FIELD(row_list), FIELD(bias),
                               FIELD(type), FIELD(clamp), FIELD(min), FIELD(max)}};
#undef STRUCT
#define STRUCT lowgemm_info
static const Fields INFO = {{FIELD(n), FIELD(k), FIELD(bits), FIELD(block_size), FIELD(bytes),
                             FIELD(input_key), FIELD(ggml_type), FIELD(ggml_row_bytes)}};
#undef STRUCT
#define STRUCT lowgemm_stages
static const Fields STAGES = {{FIELD(scratch_bytes), FIELD(prepare_parts), FIELD(multiply_parts)}};

static bool is_sound_size(const Fields *fields, size_t size) {
    for (size_t i = 0; i < MOST_FIELDS; i++)
        if (fields->at[i].start < size && size < fields->at[i].end) return false;
    return size >= fields->at[0].end;
}

/* A call that reads a struct shows what it made of it in `outcome`. */
typedef lowgemm_status Call(void *given);
static float outcome[N * K];

static lowgemm_status call_afresh(Call *call, void *given) {
    memset(outcome, POISON, sizeof outcome);
    return call(given);
}

/* A copy that claims `size` bytes and has no more, with zeros after those of `whole`. */
static unsigned char *resized(const void *whole, size_t size) {
    size_t known;
    memcpy(&known, whole, sizeof known);
    unsigned char *copy = memset(buffer(size), 0, size);
    memcpy(copy, whole, known < size ? known : size);
    memcpy(copy, &size, sizeof size);
    return copy;
}

static void assert_unset_sizes_are_refused(Call *call) {
    static const size_t unset[] = {0, 1, 1025, SIZE_MAX / 2, SIZE_MAX};
    for (size_t i = 0; i < COUNT(unset); i++)
        assert_invalid(call(copy_of(&unset[i], sizeof unset[i])), "struct_size");
}

/* `whole` sets optional fields, and must stay valid when any tail of them becomes zero. */
static void check_argument(Call *call, const void *whole, const Fields *fields) {
    size_t known = *(const size_t *)whole;
    assert_unset_sizes_are_refused(call);
    for (size_t size = sizeof size; size <= known + TAIL; size++) {
        note("struct_size %zu of %zu", size, known);
        size_t start = mark();
        unsigned char *given = resized(whole, size);
        if (is_sound_size(fields, size)) {
            assert_ok(call_afresh(call, resized(given, known)));
            const float *expected = copy_of(outcome, sizeof outcome);
            assert_ok(call_afresh(call, given));
            assert_same_bytes(outcome, expected, sizeof outcome);
        } else {
            assert_invalid(call_afresh(call, given), "struct_size");
            assert_untouched(outcome, sizeof outcome);
        }
        if (size > known) {
            given[size - 1] = 1;
            assert_refused(call(given), LOWGEMM_UNSUPPORTED, "struct_size");
        }
        release(start);
    }
}

/* The library fills in the fields that both know, and leaves the size and the rest alone. */
static void check_result(Call *call, void *whole, const Fields *fields) {
    size_t known = *(const size_t *)whole;
    assert_unset_sizes_are_refused(call);
    assert_ok(call(whole));
    for (size_t size = sizeof size; size <= known + TAIL; size++) {
        note("struct_size %zu of %zu", size, known);
        size_t start = mark();
        size_t filled = sizeof size;
        unsigned char *given = memcpy(buffer(size), &size, sizeof size);
        if (is_sound_size(fields, size)) {
            assert_ok(call(given));
            filled = size < known ? size : known;
        } else {
            assert_invalid(call(given), "struct_size");
        }
        assert_same_bytes(given, &size, sizeof size);
        assert_same_bytes(given + sizeof size, (char *)whole + sizeof size, filled - sizeof size);
        assert_untouched(given + filled, size - filled);
        release(start);
    }
}

#define DEFINE_CALL(name, expression)                                                              \
    static lowgemm_status name(void *given) {                                                      \
        return expression;                                                                         \
    }

static lowgemm_weights *packed;

static lowgemm_status dequantized(lowgemm_status status) {
    return status ? status : lowgemm_dequantize(keep(packed), outcome, sizeof outcome);
}

DEFINE_CALL(from_nbits, dequantized(lowgemm_from_nbits(given, &packed)))
DEFINE_CALL(from_xnnpack, dequantized(lowgemm_from_xnnpack(given, &packed)))
DEFINE_CALL(quantize, dequantized(lowgemm_quantize(given, &packed)))

TEST(sources_may_be_smaller_or_larger) {
    float data[2 * N * K];
    for (size_t i = 0; i < COUNT(data); i++) data[i] = (float)i + 1;
#define SOURCE(type, ...) (&(type){.struct_size = sizeof(type), .n = N, .k = K, __VA_ARGS__})
#define TENSORS                                                                                    \
    .codes = data, .codes_bytes = N * K / 2, .scales = data, .scales_bytes = N * sizeof *data
    check_argument(from_nbits, SOURCE(lowgemm_nbits, TENSORS), &NBITS);
    check_argument(from_xnnpack, SOURCE(lowgemm_xnnpack, TENSORS), &XNNPACK);
    check_argument(quantize,
                   SOURCE(lowgemm_matrix, .data = data, .data_bytes = sizeof data, .stride = 2 * K,
                          .type = LOWGEMM_BF16, .asymmetric = true),
                   &MATRIX);
}

static Case c;
static lowgemm_input x;
static lowgemm_output y;

static void make_product(void) {
    c = case_of(format_named("Q4_0"), N, K, FILL_RANDOM);
    float *data = floats(4 * K, 0);
    for (size_t i = 0; i < 4 * K; i++) data[i] = (float)i;
    x = (lowgemm_input){.struct_size = sizeof x,
                        .rows = 2,
                        .data = data,
                        .stride = 2 * K,
                        .type = LOWGEMM_BF16,
                        .compute = LOWGEMM_COMPUTE_FP32};
    y = (lowgemm_output){.struct_size = sizeof y,
                         .data = outcome,
                         .stride = 2 * N,
                         .bias = floats(N, 0.5F),
                         .type = LOWGEMM_F16,
                         .clamp = true,
                         .min = -0.25F,
                         .max = 0.25F};
}

static lowgemm_status planned(const lowgemm_input *input) {
    lowgemm_stages stages = {.struct_size = sizeof stages};
    lowgemm_status status = lowgemm_plan(c.weights, input, 1, &stages);
    if (!status) outcome[0] = (float)stages.scratch_bytes;
    return status;
}

static lowgemm_status staged(const lowgemm_input *input, const lowgemm_output *output) {
    static unsigned char scratch[1 << 14];
    lowgemm_status status = lowgemm_prepare(c.weights, input, scratch, sizeof scratch, 0, 1);
    return status ? status : lowgemm_multiply(c.weights, scratch, sizeof scratch, output, 0, 1);
}

DEFINE_CALL(matmul_x, lowgemm_matmul(c.weights, given, &y, 1))
DEFINE_CALL(matmul_y, lowgemm_matmul(c.weights, &x, given, 1))
DEFINE_CALL(plan_x, planned(given))
DEFINE_CALL(prepare_x, staged(given, &y))
DEFINE_CALL(multiply_y, staged(&x, given))

TEST(inputs_may_be_smaller_or_larger) {
    make_product();
    y.clamp = false; /* which would hide what X was read as */
    y.min = y.max = 0;
    check_argument(matmul_x, &x, &INPUT);
    check_argument(plan_x, &x, &INPUT);
    check_argument(prepare_x, &x, &INPUT);
}

TEST(outputs_may_be_smaller_or_larger) {
    make_product();
    check_argument(matmul_y, &y, &OUTPUT);
    check_argument(multiply_y, &y, &OUTPUT);
}

DEFINE_CALL(describe, lowgemm_describe(c.weights, given))
DEFINE_CALL(nbits_layout, lowgemm_nbits_layout(c.weights, given))
DEFINE_CALL(plan, lowgemm_plan(c.weights, &x, 1, given))

TEST(results_may_be_smaller_or_larger) {
    make_product();
    check_result(describe, &(lowgemm_info){.struct_size = sizeof(lowgemm_info)}, &INFO);
    check_result(nbits_layout, &(lowgemm_nbits){.struct_size = sizeof(lowgemm_nbits)}, &NBITS);
    check_result(plan, &(lowgemm_stages){.struct_size = sizeof(lowgemm_stages)}, &STAGES);
}

TEST(a_refusal_names_the_field_that_is_missing_or_cut) {
    make_product();
    assert_invalid(matmul_x(resized(&x, offsetof(lowgemm_input, data))), "to hold data");
    assert_invalid(matmul_y(resized(&y, offsetof(lowgemm_output, bias) + 1)), "inside bias");
}
