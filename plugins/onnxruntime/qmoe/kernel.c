/* A QMoE node's kernel. Each projection is packed on its own, with experts * n rows. */
#include "host/threads.h"
#include "qmoe/layer.h"
#include "qmoe/mode.h"

#include <stdlib.h>

typedef struct {
    OrtKernelImpl base;
    QmoeLayer layer;
} QmoeKernel;

static OrtStatus *view(const Constants *constants, Part part, const OrtValue *value,
                       Tensor *tensor) {
    const size_t input = constants->inputs[part];
    const Form *form = &((const Stack *)constants)->layer->spec.inputs[input];
    return view_as_declared(constants->name, qmoe_input_names[input], form, value, tensor);
}

/* By channel, each expert's zero points start a byte. Only mixed widths can leave a gap there. */
static uint8_t *without_gaps(const Geometry *geometry, const Tensor *zero_points, size_t rows) {
    const size_t bits = geometry->bits, n = geometry->n, padded = divide_up(n * bits, 8) * 8 / bits;
    uint8_t *dense = calloc(zero_points->bytes, 1);
    for (size_t row = 0; dense && row < rows; row++)
        dense[row * bits / 8] |=
            (uint8_t)(field_at(zero_points->data, row / n * padded + row % n, bits)
                      << row * bits % 8);
    return dense;
}

static OrtStatus *pack(const Constants *constants, const Tensor tensors[PARTS], Packed *packed) {
    const QmoeLayer *layer = ((const Stack *)constants)->layer;
    const Geometry *g = ((const Stack *)constants)->geometry;
    const size_t rows = layer->spec.experts.count * g->n, group = g->block_size;
    const size_t groups = group ? divide_up(g->k, group) : 1;
    const Tensor *zeros = &tensors[ZERO_POINTS];
    const bool has_gaps = zeros->data && !group && g->n * g->bits % 8;
    uint8_t *dense = has_gaps ? without_gaps(g, zeros, rows) : NULL;
    if (has_gaps && !dense) return FAIL_IN(layer, "no memory for %zu zero points", rows);
    const lowgemm_groups source = {
        .struct_size = sizeof source,
        .n = rows,
        .k = g->k,
        .bits = g->bits,
        .group_size = group,
        .block_size = group && group < MAX_BLOCK_SIZE ? group : MAX_BLOCK_SIZE,
        .codes = {tensors[CODES].data, tensors[CODES].bytes, g->k, 1},
        .scales = {tensors[SCALES].data, tensors[SCALES].bytes, groups, 1},
        .zero_points = {dense ? dense : zeros->data, zeros->bytes,
                        group ? divide_up(groups * g->bits, 8) * 8 / g->bits : 1, 1},
        .scale_type = tensors[SCALES].type,
        .zero_point_type = LOWGEMM_PACKED};
    const lowgemm_executor threads = on_own_threads(layer->threads);
    const lowgemm_source any = {.struct_size = sizeof any, .groups = &source};
    const lowgemm_status status = lowgemm_pack_on(&any, &threads, &packed->weights);
    free(dense);
    TRY(CHECKED_IN(layer, status));
    return tensors[BIASES].data ? widen_bias(constants, &tensors[BIASES], rows, &packed->bias)
                                : NULL;
}

static OrtStatus *ORT_API_CALL prepack(OrtKernelImpl *base, const OrtValue *value, int index,
                                       OrtAllocator *allocator,
                                       OrtSharedPrePackedWeightCache *cache, bool *taken) {
    (void)allocator, (void)cache;
    QmoeLayer *layer = &((QmoeKernel *)base)->layer;
    *taken = false;
    for (size_t i = 0; i < layer->stack_count && !*taken; i++)
        TRY(take_constant(&layer->stacks[i].constants, index, value, taken));
    return NULL;
}

static OrtStatus *ORT_API_CALL compute(OrtKernelImpl *base, OrtKernelContext *context) {
    QmoeLayer *layer = &((QmoeKernel *)base)->layer;
    for (size_t i = 0; i < layer->stack_count; i++)
        TRY(pack_if_unpacked(&layer->stacks[i].constants, context));
    return run_qmoe_layer(layer, context);
}

static void ORT_API_CALL release(OrtKernelImpl *base) {
    QmoeLayer *layer = &((QmoeKernel *)base)->layer;
    for (size_t i = 0; i < layer->stack_count; i++) release_constants(&layer->stacks[i].constants);
    free(base);
}

static OrtStatus *start(QmoeLayer *layer, Settings *settings, const OrtKernelInfo *info) {
    QmoeSpec *spec = &layer->spec;
    bool all_own = true;
    TRY(get_node_name(info, layer->name));
    get_attributes(info, spec->attributes, QMOE_ATTRIBUTES);
    for (size_t i = 0; i < QMOE_INPUTS; i++) TRY(get_input_form(info, i, &spec->inputs[i]));
    if (!interpret_qmoe(spec)) return FAIL_IN(layer, "%s", spec->verdict.refusal);
    layer->stack_count = spec->geometry[FC3].n ? PROJECTIONS : FC3;
    for (size_t i = 0; i < layer->stack_count; i++) {
        Stack *stack = &layer->stacks[i];
        *stack =
            (Stack){{.name = layer->name, .inputs = qmoe_input_of[i], .view = view, .pack = pack},
                    layer,
                    &spec->geometry[i]};
        TRY(await_constants(&stack->constants, info));
        all_own &= !awaits_any(&stack->constants);
        if (!settings->prepacking) TRY(pack_if_complete(&stack->constants));
    }
    layer->compute = choose_qmoe_mode(spec, layer->name, all_own && settings->prepacking, settings);
    return NULL;
}

OrtStatus *ORT_API_CALL create_qmoe_kernel(void *settings, const OrtKernelInfo *info,
                                           OrtKernelImpl **created) {
    QmoeKernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return fail("no memory for a kernel");
    *kernel = (QmoeKernel){
        .base = {.ort_version_supported = API_VERSION,
                 .Compute = compute,
                 .Release = release,
                 .PrePackWeight = prepack},
        .layer = {.spec = default_qmoe_spec, .threads = ((Settings *)settings)->threads}};
    OrtStatus *status = start(&kernel->layer, settings, info);
    if (status)
        release(&kernel->base);
    else
        *created = &kernel->base;
    return status;
}
