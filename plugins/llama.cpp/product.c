/* Translates MUL_MAT and MUL_MAT_ID. In both, each output row is one input row times one of the
 * tensor's matrices, so to lowgemm both are routed experts. */
#include <math.h>

#include "messages.h"
#include "operations.h"
#include "types.h"
#include "watch.h"

enum { NO_MATRIX = -1 };

/* The work buffer holds this, then the lists with an entry for each output row, then the scratch.
 */
typedef struct {
    size_t stages;
    void *scratch;
    size_t scratch_bytes;
} Header;

static size_t lists_bytes(const Tensor *op) {
    return row_count(op) * (2 * sizeof(void *) + sizeof(int32_t));
}

/* False for a parameter that we do not know. Our sums are fp32, which meets any demand. */
static bool read_parameters(const Tensor *op, lowgemm_compute *compute) {
    const int32_t sums = op->op_params[PRODUCT_SUMS], input = op->op_params[PRODUCT_INPUT];
    for (size_t i = 0; i < PARAMETERS; i++)
        if (op->op_params[i] && i != PRODUCT_SUMS && i != PRODUCT_INPUT) return false;
    if (sums && sums != OLD_F32 && sums != AT_F32 && sums != AT_BF16 && sums != AT_F16)
        return false;
    *compute = input == AT_F32                       ? LOWGEMM_COMPUTE_FP32
               : input == AT_BF16 || input == AT_F16 ? LOWGEMM_COMPUTE_INT16
                                                     : LOWGEMM_COMPUTE_INT8;
    return *compute != LOWGEMM_COMPUTE_INT8 || !input || input == AT_Q8 || input == AT_Q4;
}

/* The experts that a token chose may all read one row, which is then prepared once. */
static lowgemm_experts describe(const Tensor *op, const Matrices *matrices, lowgemm_input *x) {
    const bool shares_rows = op->op == host.op.mul_mat_id && op->src[1]->ne[1] == 1;
    const size_t used = shares_rows ? op->ne[1] : 1;
    *x = (lowgemm_input){.struct_size = sizeof *x, .rows = row_count(op) / used};
    is_float_type(op->src[1]->type, &x->type);
    read_parameters(op, &x->compute);
    return (lowgemm_experts){.struct_size = sizeof(lowgemm_experts),
                             .count = matrices->count,
                             .up.weights = matrices->stack,
                             .skip_negative = true,
                             .sorts_in_stages = true,
                             .pinned = host.is_numa(), /* each thread keeps to what it packed */
                             .used = used};
}

/* Writes the row itself if there is none. The host marks a slot that is unused with -1. */
static int32_t matrix_of(const Tensor *op, size_t count, int64_t i1, int64_t i2, int64_t i3) {
    const Tensor *w = op->src[0], *x = op->src[1];
    if (op->op == host.op.mul_mat)
        return (int32_t)(i2 * w->ne[2] / x->ne[2] + i3 * w->ne[3] / x->ne[3] * w->ne[2]);
    const int32_t id = *(const int32_t *)address(op->src[2], i1, i2, 0, 0);
    if (id >= 0 && (size_t)id < count) return id;
    if (id >= 0) complain("%s has no such expert", w->name);
    fill(address(op, 0, i1, i2, i3), op->ne[0], id < 0 ? 0 : NAN);
    return NO_MATRIX;
}

static void prepare(Header *header, const Worker *worker, const Tensor *op,
                    const Matrices *matrices) {
    const size_t rows = row_count(op);
    const void **inputs = (const void **)(header + 1);
    void **outputs = (void **)(inputs + rows);
    int32_t *ids = (int32_t *)(outputs + rows);
    lowgemm_input x;
    lowgemm_experts experts = describe(op, matrices, &x);
    const lowgemm_output y = {.struct_size = sizeof y, .row_list = outputs};
    experts.ids = ids;
    x.row_list = inputs;
    for (int64_t i3 = 0; i3 < op->ne[3]; i3++)
        for (int64_t i2 = 0; i2 < op->ne[2]; i2++)
            for (int64_t i1 = 0; i1 < op->ne[1]; i1++) {
                if (experts.used == 1 || i1 == 0)
                    *inputs++ = address(op->src[1], 0, i1 % op->src[1]->ne[1], i2, i3);
                *outputs++ = address(op, 0, i1, i2, i3);
                *ids++ = matrix_of(op, matrices->count, i1, i2, i3);
            }
    header->scratch = ids;
    header->scratch_bytes = (char *)worker->work + worker->work_bytes - (char *)ids;
    expect(lowgemm_experts_prepare(&experts, &x, &y, worker->threads, header->scratch,
                                   header->scratch_bytes, &header->stages));
}

bool is_product_we_run(const Tensor *op) {
    if (!is_product(op) || has_sources_from(op, op->op == host.op.mul_mat ? 2 : 3)) return false;
    const Tensor *x = op->src[1];
    lowgemm_type type;
    lowgemm_compute compute;
    return read_parameters(op, &compute) && is_float_type(x->type, &type) && has_dense_rows(x) &&
           op->type == host.type.f32 &&
           (!x->buffer || ggml.backend_buffer_is_host(x->buffer) || is_watched(x->buffer));
}

size_t product_work_bytes(const Tensor *op, const Matrices *matrices, int threads) {
    lowgemm_input x;
    const lowgemm_experts experts = describe(op, matrices, &x);
    size_t bytes = 0;
    expect(lowgemm_experts_bytes(&experts, &x, threads, &bytes));
    return CACHE_LINE + sizeof(Header) + lists_bytes(op) + bytes;
}

void compute_product(const Worker *worker, const Tensor *op, const Matrices *matrices) {
    Header *header = (Header *)next_line(worker->work);
    if (worker->thread == 0) prepare(header, worker, op, matrices);
    size_t stage = 0;
    do {
        ggml.barrier(worker->pool);
        expect(lowgemm_experts_run(header->scratch, header->scratch_bytes, stage, worker->thread));
    } while (++stage < header->stages);
}
