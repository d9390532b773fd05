/* Claims the nodes that lowgemm can run. The runtime keeps the rest. */
#include "provider.h"

#include "node.h"
#include "routes.h"

#include <stdlib.h>

/* Over the graph and its subgraphs. */
typedef struct {
    size_t seen, claimed, folded, calls;
} Tally;

typedef struct {
    OrtEp base;
    Settings settings;
    OrtKernelRegistry *registry;
    const char *isa;
    Tally tally;
    bool summarized;
} Provider;

static OrtStatus *claim_node(Provider *provider, const OrtNode *source, bool can_compile,
                             OrtEpGraphSupportInfo *claims) {
    const Settings *settings = &provider->settings;
    bool ours = false, call = false;
    TRY(may_call_function(source, &call));
    provider->tally.calls += call;
    TRY(is_matmul_nbits(source, &ours));
    if (!ours) return NULL;
    provider->tally.seen++;

    Node node;
    TRY(read_node(source, &node));
    const char *refusal = node.refusal;
    if (!*refusal && !settings->prepacking && !can_compile)
        refusal = "this runtime cannot hand over a subgraph's weights with prepacking off";
    if (*refusal) {
        say(&settings->log, ORT_LOGGING_LEVEL_VERBOSE, "node '%s' stays with the runtime: %s",
            node.name, refusal);
        return NULL;
    }
    provider->tally.claimed++;

    const OrtNode *add = NULL;
    if (settings->fold_add && can_compile) TRY(fold_add(source, &node, &add));
    if (!add && settings->prepacking)
        return ort_ep->EpGraphSupportInfo_AddSingleNode(claims, source);
    provider->tally.folded += add != NULL;
    const OrtNode *pair[] = {source, add};
    OrtNodeFusionOptions options = {.ort_version_supported = API_VERSION,
                                    .drop_constant_initializers = true};
    return ort_ep->EpGraphSupportInfo_AddNodesToFuse(claims, pair, add ? 2 : 1, &options);
}

/* The runtime offers a model with functions again once it has inlined them. Until then, their
 * nodes are out of sight. */
static void summarize(Provider *provider) {
    const Log *log = &provider->settings.log;
    Tally tally = provider->tally;
    provider->tally = (Tally){0};
    if (!tally.seen && (tally.calls || provider->summarized)) return;
    provider->summarized = true;
    if (tally.seen)
        say(log, tally.claimed ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_WARNING,
            "took %zu of %zu MatMulNBits nodes and %zu Add nodes, on %s", tally.claimed, tally.seen,
            tally.folded, provider->isa);
    else
        say(log, ORT_LOGGING_LEVEL_WARNING,
            "the model has no MatMulNBits nodes to take; quantize it with MatMulNBitsQuantizer or, "
            "if it is in QDQ form, save it once with optimized_model_filepath");
}

static OrtStatus *ORT_API_CALL claim_graph(OrtEp *base, const OrtGraph *graph,
                                           OrtEpGraphSupportInfo *claims) {
    Provider *provider = (Provider *)base;
    const OrtNode *parent = NULL;
    size_t count = 0;
    TRY(ort->Graph_GetParentNode(graph, &parent));
    TRY(ort->Graph_GetNumNodes(graph, &count));
    const OrtNode **nodes = calloc(count + 1, sizeof(void *));
    if (!nodes) return fail("no memory to list %zu nodes", count);
    /* 1.24 gives the compiled nodes of different graphs the same names, and then fails. */
    bool can_compile = !parent || !ort_is_1_24;
    OrtStatus *status = ort->Graph_GetNodes(graph, nodes, count);
    for (size_t i = 0; i < count && !status; i++)
        status = claim_node(provider, nodes[i], can_compile, claims);
    free(nodes);
    if (!status && !parent) summarize(provider); /* the main graph comes after its subgraphs */
    return status;
}

static void ORT_API_CALL release_steps(OrtEp *base, OrtNodeComputeInfo **steps, size_t count) {
    (void)base;
    for (size_t i = 0; i < count; i++) {
        release_compiled(steps[i]);
        steps[i] = NULL;
    }
}

static OrtStatus *ORT_API_CALL compile(OrtEp *base, const OrtGraph **graphs,
                                       const OrtNode **fused_nodes, size_t count,
                                       OrtNodeComputeInfo **steps, OrtNode **context_nodes) {
    (void)fused_nodes, (void)context_nodes;
    for (size_t i = 0; i < count; i++) {
        OrtStatus *status = compile_graph(graphs[i], &((Provider *)base)->settings, &steps[i]);
        if (!status) continue;
        release_steps(base, steps, i);
        return status;
    }
    return NULL;
}

static const char *ORT_API_CALL get_name(const OrtEp *base) {
    (void)base;
    return PROVIDER_NAME;
}

static OrtStatus *ORT_API_CALL get_registry(OrtEp *base, const OrtKernelRegistry **registry) {
    *registry = ((Provider *)base)->registry;
    return NULL;
}

static OrtStatus *start(Provider *provider, const OrtSessionOptions *options,
                        const OrtLogger *logger) {
    if (lowgemm_isa(&provider->isa)) return fail("%s", lowgemm_last_error());
    TRY(read_settings(options, logger, &provider->settings));
    TRY(ort_ep->CreateKernelRegistry(&provider->registry));
    return register_kernel(provider->registry, &provider->settings);
}

OrtStatus *create_provider(const OrtSessionOptions *options, const OrtLogger *logger,
                           OrtEp **created) {
    Provider *provider = malloc(sizeof *provider);
    if (!provider) return fail("no memory for the provider");
    *provider = (Provider){.base = {.ort_version_supported = API_VERSION,
                                    .GetName = get_name,
                                    .GetCapability = claim_graph,
                                    .Compile = compile,
                                    .ReleaseNodeComputeInfos = release_steps,
                                    .GetKernelRegistry = get_registry}};
    OrtStatus *status = start(provider, options, logger);
    if (status)
        release_provider(&provider->base);
    else
        *created = &provider->base;
    return status;
}

void release_provider(OrtEp *base) {
    if (!base) return;
    ort_ep->ReleaseKernelRegistry(((Provider *)base)->registry);
    free(base);
}
