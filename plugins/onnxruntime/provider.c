/* Claims the nodes that lowgemm can run. The runtime keeps the rest. */
#include "provider.h"

#include "kernels.h"
#include "node.h"
#include "qdq_node.h"
#include "qmoe.h"

#include <stdlib.h>

typedef struct {
    size_t seen, claimed, folded;
} Count;

/* Over the graph and its subgraphs. */
typedef struct {
    Count nbits, qdq;
    size_t calls;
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

static OrtStatus *leave(const Settings *settings, const char *name, const char *reason) {
    say(&settings->log, ORT_LOGGING_LEVEL_VERBOSE, "node '%s' stays with the runtime: %s", name,
        reason);
    return NULL;
}

static OrtStatus *claim_add(const Settings *settings, const OrtNode *product, int64_t n,
                            OrtEpGraphSupportInfo *claims, Count *count) {
    const OrtNode *add = NULL;
    if (settings->fold_add) TRY(find_add(product, n, &add));
    count->folded += add != NULL;
    return add ? ort_ep->EpGraphSupportInfo_AddSingleNode(claims, add) : NULL;
}

static OrtStatus *claim_matmul_nbits(const Settings *settings, const OrtNode *source,
                                     OrtEpGraphSupportInfo *claims, Count *count) {
    bool ours = false;
    TRY(is_matmul_nbits(source, &ours));
    if (!ours) return NULL;
    count->seen++;

    Node node;
    TRY(read_node(source, &node));
    if (*node.refusal) return leave(settings, node.name, node.refusal);
    count->claimed++;
    TRY(ort_ep->EpGraphSupportInfo_AddSingleNode(claims, source));
    if (node.inputs[INPUT_BIAS]) return NULL;
    return claim_add(settings, source, node.attributes[ATTR_N], claims, count);
}

static OrtStatus *claim_qdq(const Settings *settings, const OrtNode *source,
                            OrtEpGraphSupportInfo *claims, Count *count) {
    QdqNode node;
    TRY(read_qdq_node(source, &node));
    if (!node.dequantize) return NULL;
    count->seen++;

    if (*node.refusal) return leave(settings, node.name, node.refusal);
    if (!settings->qdq.enabled)
        return leave(settings, node.name,
                     "take_qdq is 0, or the runtime's QDQ options are off or unknown");
    count->claimed++;
    TRY(ort_ep->EpGraphSupportInfo_AddSingleNode(claims, node.dequantize));
    TRY(ort_ep->EpGraphSupportInfo_AddSingleNode(claims, source));
    return node.biased ? NULL : claim_add(settings, source, qdq_n(&node.weights), claims, count);
}

static OrtStatus *claim_node(Provider *provider, const OrtNode *source,
                             OrtEpGraphSupportInfo *claims) {
    const Settings *settings = &provider->shared.settings;
    bool call = false;
    TRY(may_call_function(source, &call));
    provider->tally.calls += call;
    TRY(claim_qmoe(settings, source, claims, &provider->tally.qmoe_seen,
                   &provider->tally.qmoe_claimed));
    TRY(claim_qdq(settings, source, claims, &provider->tally.qdq));
    return claim_matmul_nbits(settings, source, claims, &provider->tally.nbits);
}

static void report(const Provider *provider, Count count, const char *kind) {
    if (!count.seen) return;
    say(&provider->shared.settings.log,
        count.claimed ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_WARNING,
        "took %zu of %zu %s and %zu Add nodes, on %s", count.claimed, count.seen, kind,
        count.folded, provider->isa);
}

/* The runtime offers a model with functions again once it has inlined them. Until then, their
 * nodes are out of sight. */
static void summarize(Provider *provider) {
    const Log *log = &provider->shared.settings.log;
    Tally tally = provider->tally;
    provider->tally = (Tally){0};
    bool any = tally.nbits.seen || tally.qdq.seen || tally.qmoe_seen;
    if (!any && (tally.calls || provider->summarized)) return;
    provider->summarized = true;
    if (tally.qmoe_seen)
        say(log,
            tally.qmoe_claimed == tally.qmoe_seen ? ORT_LOGGING_LEVEL_INFO
                                                  : ORT_LOGGING_LEVEL_WARNING,
            "took %zu of %zu QMoE nodes, on %s", tally.qmoe_claimed, tally.qmoe_seen,
            provider->isa);
    report(provider, tally.nbits, "MatMulNBits nodes");
    report(provider, tally.qdq, "QDQ products");
    if (!any)
        say(log, ORT_LOGGING_LEVEL_WARNING,
            "the model has no MatMulNBits nodes, QMoE nodes or QDQ products to take; quantize it "
            "with MatMulNBitsQuantizer");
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
