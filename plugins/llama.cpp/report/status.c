#include "report/status.h"

#include <stdio.h>
#include <stdlib.h>

#include "ops/floats.h"
#include "os/launch.h"
#include "os/pointer_set.h"
#include "report/tally.h"
#include "weights/buffer.h"
#include "weights/loader.h"
#include "weights/precedence.h"
#include "weights/watch.h"

/* A file may hold matrices that a program never uses, such as an embedder's head. */
enum { NEARLY_ALL_PERCENT = 90 };

/* Known by the first buffer of weights that its passes read. It holds what was said of it. */
typedef struct Model {
    struct Model *next;
    const ggml_backend_buffer *buffer;
    bool is_said, with_attention_taken, with_attention_left;
    size_t tensors;
} Model;

typedef struct {
    Tally tally;
    Model *model;
    PointerSet matrices, tables, lots;
    size_t expected_bytes, met_bytes; /* of the matrices that loaders gave us */
    bool took_last_product;
} Count;

struct Pass {
    Pass *next;
    atomic_bool is_over;
    Count count;
};

static Mutex mutex = UNLOCKED;
static Model *models;
static Pass *passes;

/* ---- Saying it ---- */

static size_t attention_nodes(const Tally *tally) {
    return tally->attention_taken + tally->attention_left;
}

/* A later context may have other settings, or an earlier one ran only a part of the model. */
static bool is_news(const Model *model, const Tally *tally) {
    return !model->is_said || tally->tensors > model->tensors ||
           (tally->attention_taken && !model->with_attention_taken) ||
           (tally->attention_left && !model->with_attention_left);
}

static void say_if_news(Count *count, bool is_complete) {
    Tally *tally = &count->tally;
    Model nameless = {0}, *model = count->model ? count->model : &nameless;
    if (!count->matrices.count && !count->tables.count && !attention_nodes(tally)) return;
    if (is_complete ? !is_news(model, tally) : model->is_said) return;
    if (!*tally->remark.text && tally->unoffered_bytes) tally->remark = latest_refusal();
    say_tally(tally);
    model->is_said = true;
    model->tensors = most(model->tensors, tally->tensors);
    model->with_attention_taken |= tally->attention_taken > 0;
    model->with_attention_left |= tally->attention_left > 0;
}

static void end_pass(Pass *pass, bool is_complete) {
    say_if_news(&pass->count, is_complete);
    empty_set(&pass->count.matrices);
    empty_set(&pass->count.tables);
    empty_set(&pass->count.lots);
    pass->count = (Count){0};
    pass->is_over = true;
}

/* For a program that ends within its first pass. */
__attribute__((destructor)) static void say_at_exit(void) {
    if (!try_lock(&mutex)) return;
    for (Pass *pass = passes; pass; pass = pass->next) end_pass(pass, false);
    unlock(&mutex);
}

/* ---- Models ---- */

static Model **link_to_model(const ggml_backend_buffer *buffer) {
    Model **link = &models;
    while (*link && (*link)->buffer != buffer) link = &(*link)->next;
    return link;
}

static void forget_model(ggml_backend_buffer *buffer) {
    lock(&mutex);
    Model **link = link_to_model(buffer), *model = *link;
    for (Pass *pass = passes; pass; pass = pass->next)
        if (pass->count.model == model) end_pass(pass, false);
    *link = model->next;
    unlock(&mutex);
    free(model);
}

static Model *model_in(ggml_backend_buffer *buffer) {
    if (strncmp(ggml.backend_buft_name(type_of_buffer(buffer)), "CPU", strlen("CPU")) != 0)
        return NULL;
    Model **link = link_to_model(buffer);
    if (*link) return *link;
    *link = allocate(1, sizeof **link);
    (*link)->buffer = buffer;
    before_it_is_freed(buffer, forget_model);
    return *link;
}

/* ---- Counting ---- */

/* The host's texts may end before our line is said. */
#define KEEP(field, text) keep(field, sizeof(field), text)

static void keep(char *field, size_t bytes, const char *text) {
    snprintf(field, bytes, "%s", text ? text : "");
}

/* The weight that a product or a look-up reads, or NULL. A worker does not know what a buffer is
 * for, but a cache is only read through views. */
static const ggml_tensor *weight_in(const ggml_tensor *op) {
    if (is_product(op) ? is_rotation(op) : op->op != host.op.get_rows) return NULL;
    const ggml_tensor *use = op->src[0], *owner = owner_of(use);
    if (!owner->buffer || !owner->data) return NULL;
    const bool is_weight = ggml.backend_buffer_get_usage(owner->buffer) == USAGE_WEIGHTS ||
                           weight_of(use) || (is_watched(owner->buffer) && use == owner);
    return is_weight ? owner : NULL;
}

static void count_lot(Count *count, const Weight *weight) {
    const Lot *lot = weight->lot;
    if (*lot->remark.text) count->tally.remark = lot->remark;
    if (add_pointer(&count->lots, lot)) count->expected_bytes += lot->matrix_bytes;
    if (lot->matrix_bytes) count->met_bytes += weight_source_bytes(weight);
}

static bool is_named(const ggml_tensor *weight, const char *start) {
    return !strncmp(weight->name, start, strlen(start));
}

/* whisper.cpp leaves it to a graph to name its weights. Older llama-quantize refuses towers. */
static const char *how_to_quantize(const ggml_tensor *weight) {
    if (host.kind == OLLAMA) return "ollama create --quantize q8_0 NAME";
    if (is_named(weight, "v.") || is_named(weight, "a.") || is_named(weight, "mm."))
        return "convert_hf_to_gguf.py FOLDER --mmproj --outtype q8_0";
    return host.kind == OTHER_HOST && is_named(weight, "leaf_")
               ? "whisper-quantize IN.bin OUT.bin q8_0"
               : "llama-quantize IN.gguf OUT.gguf Q8_0";
}

static void count_matrix(Count *count, const ggml_tensor *op, bool is_taken) {
    const ggml_tensor *matrix = owner_of(op->src[0]);
    const Weight *weight = weight_of(matrix);
    const size_t bytes = ggml.nbytes(matrix);
    Tally *tally = &count->tally;
    if (weight) count_lot(count, weight);
    if (is_taken || (does_nothing(op) && (weight ? weight->slot != NULL : is_float_product(op)))) {
        tally->tensors++;
        tally->float_bytes += is_packable(matrix) ? 0 : bytes;
        if (!tally->how_to_quantize) tally->how_to_quantize = how_to_quantize(matrix);
        tally->taken_bytes += bytes;
    } else if (is_packable(matrix)) {
        tally->unoffered_bytes += bytes;
        tally->has_other_uses |= is_watched(matrix->buffer) || (weight && weight->slot);
    } else {
        tally->other_bytes += bytes;
        if (bytes > tally->largest_other) KEEP(tally->other_type, ggml.type_name(matrix->type));
        tally->largest_other = most(tally->largest_other, bytes);
    }
}

static const char *why_attention_is_unfused(void) {
    if (host.kind != OLLAMA)
        return "flash attention is off (-fa on or flash_attn=True turns it on)";
    const char *value = variable("OLLAMA_FLASH_ATTENTION");
    return !strcmp(value, "1") || is_same_name(value, "true")
               ? "Ollama runs this model without flash attention"
               : "flash attention is off (OLLAMA_FLASH_ATTENTION=1 turns it on)";
}

/* A router's softmax has neither a mask nor heads. */
static void count_attention(Tally *tally, const ggml_tensor *op, bool is_taken,
                            bool follows_our_product) {
    const bool is_fused = op->op == host.op.flash_attn_ext;
    if (!is_fused && !(op->op == host.op.soft_max && (op->src[1] || op->ne[2] > 1))) return;
    tally->attention_products += !is_fused && follows_our_product;
    if (is_taken)
        tally->attention_taken++;
    else if (!tally->attention_left++)
        KEEP(tally->attention_reason,
             is_fused ? reason_to_leave_attention(op) : why_attention_is_unfused());
}

static PointerSet *set_for(Count *count, const ggml_tensor *op) {
    return is_product(op) ? &count->matrices : &count->tables;
}

static bool starts_again(Count *count, const ggml_cgraph *graph) {
    for (int i = 0; i < graph->n_nodes; i++) {
        const ggml_tensor *weight = weight_in(graph->nodes[i]);
        if (weight) return has_pointer(set_for(count, graph->nodes[i]), weight->data);
    }
    return false;
}

/* Returns whether the pass is complete. If no loader has told us what it will hold, any graph with
 * attention stands for the whole. */
static bool count_nodes(Count *count, const ggml_cgraph *graph, const Operation *const *takers) {
    const size_t met_before = count->met_bytes, attention_before = attention_nodes(&count->tally);
    KEEP(count->tally.gpu, gpu_ahead());
    KEEP(count->tally.matrix_unit, matrix_unit_ahead());
    for (int i = 0; i < graph->n_nodes; i++) {
        const ggml_tensor *op = graph->nodes[i], *weight = weight_in(op);
        const bool is_taken = takers[i] && !takers[i]->uses_hosts_kernels;
        if (!does_nothing(op))
            count_attention(&count->tally, op, is_taken, count->took_last_product);
        if (is_product(op)) count->took_last_product = is_taken;
        if (!weight || !add_pointer(set_for(count, op), weight->data)) continue;
        if (!count->model) count->model = model_in(weight->buffer);
        if (is_product(op)) count_matrix(count, op, is_taken);
    }
    if (count->expected_bytes && count->met_bytes >= count->expected_bytes) return true;
    return attention_nodes(&count->tally) > attention_before &&
           (count->met_bytes - met_before) * 100 >= count->expected_bytes * NEARLY_ALL_PERCENT;
}

/* A worker's backend, and Ollama's, may go on to another model. */
void count_graph(Pass *pass, const ggml_cgraph *graph, const Operation *const *takers,
                 bool is_plan_new) {
    if (pass->is_over && !(is_plan_new && host.kind != OTHER_HOST)) return;
    lock(&mutex);
    pass->is_over = false;
    if (starts_again(&pass->count, graph) || count_nodes(&pass->count, graph, takers))
        end_pass(pass, true);
    unlock(&mutex);
}

Pass *new_pass(void) {
    Pass *pass = allocate(1, sizeof *pass);
    lock(&mutex);
    pass->next = passes;
    passes = pass;
    unlock(&mutex);
    return pass;
}

void free_pass(Pass *pass) {
    lock(&mutex);
    end_pass(pass, false);
    Pass **link = &passes;
    while (*link != pass) link = &(*link)->next;
    *link = pass->next;
    unlock(&mutex);
    free(pass);
}
