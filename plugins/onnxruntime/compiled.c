/* A graph of one MatMulNBits node, and perhaps its Add, as a single step whose only input is A. */
#include "layer.h"
#include "routes.h"

#include <stdlib.h>

typedef struct {
    OrtNodeComputeInfo base;
    Layer layer;
} Compiled;

static OrtStatus *ORT_API_CALL create_state(OrtNodeComputeInfo *base,
                                            OrtNodeComputeContext *context, void **state) {
    (void)context;
    *state = &((Compiled *)base)->layer;
    return NULL;
}

static OrtStatus *ORT_API_CALL compute(OrtNodeComputeInfo *base, void *state,
                                       OrtKernelContext *context) {
    (void)base;
    return run_layer(state, context);
}

static void ORT_API_CALL release_state(OrtNodeComputeInfo *base, void *state) {
    (void)base, (void)state;
}

static OrtStatus *pack_graph(const OrtGraph *graph, Settings *settings, Layer *layer) {
    const OrtNode *nodes[2], *add = NULL;
    size_t count = 0;
    Node node;
    TRY(ort->Graph_GetNumNodes(graph, &count));
    TRY(ort->Graph_GetNodes(graph, nodes, 2)); /* in topological order */
    TRY(read_node(nodes[0], &node));
    if (count == 2) TRY(fold_add(nodes[0], &node, &add));
    if (*node.refusal || (count == 2 && !add))
        return fail("node '%s' has changed since it was claimed", node.name);

    start_layer(layer, node.name, node.attributes);
    Tensor tensors[INPUTS] = {0};
    for (size_t i = INPUT_B; i < INPUTS; i++) {
        if (!node.inputs[i]) continue;
        const OrtValue *value = NULL;
        TRY(ort->ValueInfo_GetInitializerValue(node.inputs[i], &value));
        TRY(view_constant(layer, i, value, &tensors[i]));
    }
    return pack_layer(layer, settings, node.attributes, tensors);
}

OrtStatus *compile_graph(const OrtGraph *graph, Settings *settings, OrtNodeComputeInfo **compiled) {
    Compiled *step = malloc(sizeof *step);
    if (!step) return fail("no memory for a node");
    *step = (Compiled){.base = {API_VERSION, create_state, compute, release_state}};
    OrtStatus *status = pack_graph(graph, settings, &step->layer);
    if (status)
        release_compiled(&step->base);
    else
        *compiled = &step->base;
    return status;
}

void release_compiled(OrtNodeComputeInfo *compiled) {
    if (!compiled) return;
    release_layer(&((Compiled *)compiled)->layer);
    free(compiled);
}
