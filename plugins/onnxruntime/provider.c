/* Claims the nodes that lowgemm can run. The runtime keeps the rest. */
#include "provider.h"

#include "kernels.h"
#include "node.h"
#include "qmoe.h"

#include <stdlib.h>

/* Over the graph and its subgraphs. */
typedef struct {
    size_t seen, claimed, folded, calls;
    size_t qmoe_seen, qmoe_claimed;
} Tally;

typedef struct {
    OrtEp base;
    Shared shared;
    OrtKernelRegistry *registry;
    const char *isa;
    Tally tally;
    bool summarized;
} Provider;

static OrtStatus *claim_node(Provider *provider, const OrtNode *source,
                             OrtEpGraphSupportInfo *claims) {
    const Settings *settings = &provider->shared.settings;
    bool ours = false, call = false;
    TRY(may_call_function(source, &call));
    provider->tally.calls += call;
    TRY(claim_qmoe(settings, source, claims, &provider->tally.qmoe_seen,
                   &provider->tally.qmoe_claimed));
    TRY(is_matmul_nbits(source, &ours));
    if (!ours) return NULL;
    provider->tally.seen++;

    Node node;
    TRY(read_node(source, &node));
    if (*node.refusal) {
        say(&settings->log, ORT_LOGGING_LEVEL_VERBOSE, "node '%s' stays with the runtime: %s",
            node.name, node.refusal);
        return NULL;
    }
    provider->tally.claimed++;

    const OrtNode *add = NULL;
    if (settings->fold_add) TRY(find_add(source, &node, &add));
    provider->tally.folded += add != NULL;
    TRY(ort_ep->EpGraphSupportInfo_AddSingleNode(claims, source));
    return add ? ort_ep->EpGraphSupportInfo_AddSingleNode(claims, add) : NULL;
}

/* The runtime offers a model with functions again once it has inlined them. Until then, their
 * nodes are out of sight. */
static void summarize(Provider *provider) {
    const Log *log = &provider->shared.settings.log;
    Tally tally = provider->tally;
    provider->tally = (Tally){0};
    if (!tally.seen && !tally.qmoe_seen && (tally.calls || provider->summarized)) return;
    provider->summarized = true;
    if (tally.qmoe_seen)
        say(log,
            tally.qmoe_claimed == tally.qmoe_seen ? ORT_LOGGING_LEVEL_INFO
                                                  : ORT_LOGGING_LEVEL_WARNING,
            "took %zu of %zu QMoE nodes, on %s", tally.qmoe_claimed, tally.qmoe_seen,
            provider->isa);
    if (tally.seen)
        say(log, tally.claimed ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_WARNING,
            "took %zu of %zu MatMulNBits nodes and %zu Add nodes, on %s", tally.claimed, tally.seen,
            tally.folded, provider->isa);
    else if (!tally.qmoe_seen)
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
    OrtStatus *status = ort->Graph_GetNodes(graph, nodes, count);
    for (size_t i = 0; i < count && !status; i++) status = claim_node(provider, nodes[i], claims);
    free(nodes);
    if (!status && !parent) summarize(provider); /* the main graph comes after its subgraphs */
    return status;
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
    TRY(read_settings(options, logger, &provider->shared.settings));
    say(&provider->shared.settings.log, ORT_LOGGING_LEVEL_VERBOSE,
        "products are cut for %zu threads", provider->shared.settings.threads);
    TRY(ort_ep->CreateKernelRegistry(&provider->registry));
    return register_kernels(provider->registry, &provider->shared);
}

OrtStatus *create_provider(const OrtSessionOptions *options, const OrtLogger *logger,
                           OrtEp **created) {
    Provider *provider = malloc(sizeof *provider);
    if (!provider) return fail("no memory for the provider");
    *provider = (Provider){.base = {.ort_version_supported = API_VERSION,
                                    .GetName = get_name,
                                    .GetCapability = claim_graph,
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
