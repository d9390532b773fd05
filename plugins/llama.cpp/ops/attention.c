/* Translates a FLASH_ATTN_EXT node. Its precision and its most keys are only hints. */
#include <math.h>
#include <stdatomic.h>

#include "host/types.h"
#include "ops/table.h"
#include "os/launch.h"

/* Arm64 and these older cores multiply int16 no faster than floats, so rounding would only cost. */
static lowgemm_compute faster_compute(void) {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_is("haswell") && !__builtin_cpu_is("broadwell") &&
        !__builtin_cpu_is("amdfam15h") && !__builtin_cpu_is("amdfam17h"))
        return LOWGEMM_COMPUTE_INT16;
#endif
    return LOWGEMM_COMPUTE_FP32;
}

static lowgemm_compute asked_compute(void) {
    const char *value = variable("LOWGEMM_ATTENTION");
    if (!*value) return faster_compute();
    if (is_same_name(value, "fp32")) return LOWGEMM_COMPUTE_FP32;
    if (is_same_name(value, "int16")) return LOWGEMM_COMPUTE_INT16;
    say("ignoring LOWGEMM_ATTENTION: expected int16 or fp32, got \"%s\"", value);
    return faster_compute();
}

static lowgemm_compute chosen_compute(void) {
    static atomic_int chosen;
    if (!chosen) chosen = (int)asked_compute();
    return (lowgemm_compute)atomic_load(&chosen);
}

/* Without the slopes. */
static lowgemm_attention describe_node(const ggml_tensor *op) {
    const ggml_tensor *mask = op->src[FLASH_MASK], *sinks = op->src[FLASH_SINKS];
    const ggml_tensor *cells = op->src[FLASH_CELLS];
    lowgemm_attention a = {
        .struct_size = sizeof a,
        .q = as_our_tensor(op->src[FLASH_Q]),
        .k = as_our_tensor(op->src[FLASH_K]),
        .v = as_our_tensor(op->src[FLASH_V]),
        .out = op->data,
        .out_byte_strides = {op->nb[3], op->nb[1], op->nb[2]}, /* a query's heads lie together */
        .scale = float_parameter(op, FLASH_SCALE),
        .softcap = fabsf(float_parameter(op, FLASH_SOFTCAP)),
        .sinks = sinks ? sinks->data : NULL,
        .cells = cells ? cells->data : NULL,
        .listed_keys = cells ? cells->ne[0] : 0,
        .compute = chosen_compute()};
    if (mask) { /* it may be padded */
        a.mask = as_our_tensor(mask);
        a.mask.shape[2] = least(a.mask.shape[2], a.q.shape[2]);
        a.mask.shape[3] = least(a.mask.shape[3], cells ? a.listed_keys : a.k.shape[2]);
    }
    return a;
}

static bool is_list_of(const ggml_tensor *list, int type, int64_t count) {
    return list->type == type && ggml.is_contiguous(list) && element_count(list) == count;
}

const char *reason_to_leave_attention(const ggml_tensor *op) {
    if (has_parameters_from(op, FLASH_PARAMETERS) || has_sources_from(op, FLASH_SOURCES))
        return "it has an option that this plug-in does not know";
    for (size_t i = FLASH_Q; i <= FLASH_MASK; i++) {
        lowgemm_type type;
        if (op->src[i] && !is_cache_type(op->src[i]->type, &type))
            return "its cache has a type that this plug-in does not know";
        if (op->src[i] && !has_plain_rows(op->src[i]))
            return "its rows are not contiguous and distinct";
    }
    const ggml_tensor *q = op->src[FLASH_Q], *sinks = op->src[FLASH_SINKS],
                      *cells = op->src[FLASH_CELLS];
    if (op->type != host.type.f32 || !has_plain_rows(op) ||
        (sinks && !is_list_of(sinks, host.type.f32, q->ne[2])) ||
        (cells && (!cells->ne[0] || !is_list_of(cells, host.type.i32, cells->ne[0] * q->ne[3]))))
        return "its result, sinks or list of cells have another form";
    const lowgemm_attention attention = describe_node(op);
    if (attention.scale == 0) return "its scale is 0";
    size_t bytes = 0;
    return lowgemm_attention_bytes(&attention, 1, &bytes) == LOWGEMM_OK ? NULL
                                                                        : lowgemm_last_error();
}

/* A geometric series for the largest power of two of the heads, and halfway steps for the rest. */
static void fill_slopes(float *slopes, int64_t heads, float max_bias) {
    int64_t series = 1;
    while (2 * series <= heads) series *= 2;
    for (int64_t head = 0; head < heads; head++) {
        const double step = head < series ? (double)head + 1 : (double)(head - series) + 0.5;
        slopes[head] = (float)exp2(-max_bias * step / (double)series);
    }
}

/* The scratch holds the slopes, and then lowgemm's own. */
static size_t slopes_bytes(const Step *step) {
    return step->nodes[0]->src[FLASH_Q]->ne[2] * sizeof(float);
}

static bool match(Cursor *cursor, Step *step) {
    const ggml_tensor *op = node_at(cursor, cursor->at);
    if (reason_to_leave_attention(op)) return false;
    take(cursor, step, (Member){.index = cursor->at});
    const lowgemm_attention attention = describe_node(op);
    expect(lowgemm_attention_bytes(&attention, cursor->threads, &step->scratch_bytes));
    step->scratch_bytes += slopes_bytes(step);
    step->stages = 1;
    return true;
}

static size_t start(const Step *step, const Work *work) {
    const ggml_tensor *op = step->nodes[0];
    lowgemm_attention attention = describe_node(op);
    const float max_bias = float_parameter(op, FLASH_MAX_BIAS);
    if (max_bias > 0 && op->src[FLASH_MASK]) {
        fill_slopes((float *)work->scratch, op->src[FLASH_Q]->ne[2], max_bias);
        attention.slopes = (float *)work->scratch;
    }
    const size_t skip = slopes_bytes(step);
    if (lowgemm_attention_prepare(&attention, work->threads, work->scratch + skip,
                                  step->scratch_bytes - skip) == LOWGEMM_OK)
        return 1;
    complain("attention gives NaN: %s", lowgemm_last_error());
    for (int64_t row = 0; row < row_count(op); row++) fill(row_at(op, row), op->ne[0], NAN);
    return 0;
}

static void run(const Step *step, const Work *work, size_t stage, size_t thread) {
    (void)stage, (void)thread;
    const size_t skip = slopes_bytes(step);
    expect(lowgemm_attention_run(work->scratch + skip, step->scratch_bytes - skip));
}

const Operation ATTENTION = {.name = "attention",
                             .first_nodes = "FLASH_ATTN_EXT",
                             .match = match,
                             .start = start,
                             .run = run};
