/* Claims the nodes that lowgemm can run. The runtime keeps the rest. */
#include "provider.h"

#include "nbits/node.h"
#include "qdq/node.h"
#include "qmoe/node.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    size_t seen, claimed, folded;
} Count;

/* Over the graph and its subgraphs. */
typedef struct {
    Count nbits, qdq, qmoe;
    size_t calls;
} Tally;

typedef struct {
    OrtEp base;
    Shared shared;
    OrtKernelRegistry *registry;
    const char *isa;
    Tally tally;
    bool summarized;
} Provider;

typedef struct {
    const Settings *settings;
    const OrtNode *node;
    OrtEpGraphSupportInfo *claims;
} Offer;

/* Also an Add that follows, unless `n` is 0. */
static OrtStatus *decide(const Offer *offer, const Verdict *verdict, int64_t n, Count *count) {
    const char *name = NULL;
    const OrtNode *add = NULL;
    count->seen++;
    if (*verdict->refusal) {
        TRY(ort->Node_GetName(offer->node, &name));
        say(&offer->settings->log, ORT_LOGGING_LEVEL_VERBOSE,
            "node '%s' stays with the runtime: %s", name, verdict->refusal);
        return NULL;
    }
    count->claimed++;
    TRY(ort_ep->EpGraphSupportInfo_AddSingleNode(offer->claims, offer->node));
    if (n && offer->settings->fold_add) TRY(find_add(offer->node, n, &add));
    count->folded += add != NULL;
    return add ? ort_ep->EpGraphSupportInfo_AddSingleNode(offer->claims, add) : NULL;
}

static OrtStatus *claim_nbits(const Offer *offer, Count *count) {
    NbitsNode node;
    Verdict verdict = {0};
    TRY(read_nbits_node(offer->node, &node, &verdict));
    return decide(offer, &verdict, node.inputs[INPUT_BIAS] ? 0 : node.attributes[ATTR_N].integer,
                  count);
}

static OrtStatus *claim_qmoe(const Offer *offer, Count *count) {
    QmoeSpec spec;
    TRY(read_qmoe_node(offer->node, &spec));
    return decide(offer, &spec.verdict, 0, count);
}

static OrtStatus *claim_qdq(const Offer *offer, Count *count) {
    QdqNode node;
    Verdict verdict = {0};
    TRY(read_qdq_node(offer->node, &node, &verdict));
    if (!node.dequantize) return NULL;
    if (!*verdict.refusal && !offer->settings->qdq.enabled)
        verdict = (Verdict){"take_qdq is 0, or the runtime's QDQ options are off or unknown"};
    if (!*verdict.refusal)
        TRY(ort_ep->EpGraphSupportInfo_AddSingleNode(offer->claims, node.dequantize));
    return decide(offer, &verdict, node.biased ? 0 : qdq_n(&node.weights), count);
}

static OrtStatus *claim_node(Provider *provider, const OrtNode *node,
                             OrtEpGraphSupportInfo *claims) {
    const Offer offer = {&provider->shared.settings, node, claims};
    Tally *tally = &provider->tally;
    const char *domain = NULL, *type = NULL;
    TRY(ort->Node_GetDomain(node, &domain));
    TRY(ort->Node_GetOperatorType(node, &type));
    const bool is_contrib = !strcmp(domain, CONTRIB_DOMAIN);
    /* A model's function has a domain that is none of the runtime's own. */
    tally->calls += *domain && !is_contrib && strcmp(domain, "ai.onnx.ml") != 0;
    if (is_contrib && !strcmp(type, NBITS_TYPE)) return claim_nbits(&offer, &tally->nbits);
    if (is_contrib && !strcmp(type, QMOE_TYPE)) return claim_qmoe(&offer, &tally->qmoe);
    return claim_qdq(&offer, &tally->qdq);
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
    bool any = tally.nbits.seen || tally.qdq.seen || tally.qmoe.seen;
    if (!any && (tally.calls || provider->summarized)) return;
    provider->summarized = true;
    if (tally.qmoe.seen)
        say(log,
            tally.qmoe.claimed == tally.qmoe.seen ? ORT_LOGGING_LEVEL_INFO
                                                  : ORT_LOGGING_LEVEL_WARNING,
            "took %zu of %zu QMoE nodes, on %s", tally.qmoe.claimed, tally.qmoe.seen,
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
