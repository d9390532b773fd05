#include "summary.h"

#include <stdio.h>
#include <string.h>

#include "buffer.h"
#include "precedence.h"
#include "tally.h"
#include "watch.h"

/* A Weight's `counted_in` is one of these, or the number of the last pass that counted it. */
enum { NEVER, AWAITED, FIRST_PASS };

enum { ATTENTION_TAKEN = 1, ATTENTION_LEFT = 2, MOST_REMEMBERED = 2048 };

typedef struct {
    Tally tally;
    const void *first_weight;
    int first_op;
    bool has_run;     /* one of its graphs */
    bool is_complete; /* all of its nodes have been planned */

    /* The host's own matrices, which several contexts may plan at once. */
    const void *counted[MOST_REMEMBERED];
    size_t counted_count;
} Pass;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool counting = true;
static atomic_int attention_seen;
static bool may_speak;
static Pass pass;
static size_t pass_number = FIRST_PASS, weights_awaited;

/* The host's texts may end before our line is said. */
#define KEEP(field, text) keep(field, sizeof(field), text)

static void keep(char *field, size_t bytes, const char *text) {
    snprintf(field, bytes, "%s", text ? text : "");
}

static void start_pass(void) {
    memset(&pass, 0, sizeof pass);
    pass_number++;
    attention_seen = 0;
    counting = true;
}

static void end_pass(void) {
    if (!counting || !pass.has_run || !may_speak) return;
    say_tally(&pass.tally);
    counting = false;
}

/* A worker makes its tensors anew for each graph. */
static const void *identity_of(const Tensor *matrix) {
    const Weight *weight = weight_of(matrix);
    return weight ? (const void *)weight : matrix->data;
}

static bool is_first_use(const Tensor *matrix) {
    Weight *weight = weight_of(matrix);
    if (weight) {
        const size_t last = atomic_exchange(&weight->counted_in, pass_number);
        if (last == AWAITED && --weights_awaited == 0) pass.is_complete = true;
        return last != pass_number;
    }
    for (size_t i = 0; i < pass.counted_count; i++)
        if (pass.counted[i] == matrix->data) return false;
    if (pass.counted_count < MOST_REMEMBERED) pass.counted[pass.counted_count++] = matrix->data;
    return true;
}

static void note_other_type(const Tensor *matrix) {
    if (ggml.nbytes(matrix) <= pass.tally.largest_other) return;
    pass.tally.largest_other = ggml.nbytes(matrix);
    KEEP(pass.tally.other_type, ggml.type_name(matrix->type));
}

static void count_product(const Tensor *matrix, bool taken) {
    if (!is_first_use(matrix)) return;
    const Weight *weight = weight_of(matrix);
    if (weight && weight->remark && *weight->remark->text) pass.tally.remark = *weight->remark;
    if (taken) {
        pass.tally.tensors++;
        pass.tally.taken_bytes += ggml.nbytes(matrix);
    } else if ((!weight || !weight->slot) && is_packable(matrix)) {
        pass.tally.unoffered_bytes += ggml.nbytes(matrix);
        pass.tally.has_other_uses |= is_watched(matrix->buffer);
    } else {
        pass.tally.other_bytes += ggml.nbytes(matrix);
        note_other_type(matrix);
    }
}

/* A worker does not know what a buffer is for, but a cache is only read through views. */
static bool is_weight(const Tensor *use) {
    Buffer *buffer = owner_of(use)->buffer;
    return buffer && (weight_of(use) || ggml.backend_buffer_get_usage(buffer) == USAGE_WEIGHTS ||
                      (is_watched(buffer) && !use->view_src));
}

/* A pass ends with our last weight, with llama.cpp's logits, or when its first node comes again. */
static void count_node(const Tensor *op, bool taken) {
    if (!strcmp(op->name, "result_output")) pass.is_complete = true;
    if (!is_product(op) && op->op != host.op.get_rows) return;
    const Tensor *weight = owner_of(op->src[0]);
    if (!is_weight(op->src[0]) || (!taken && op->op_params[PRODUCT_HINT])) return;
    if (pass.has_run && identity_of(weight) == pass.first_weight && op->op == pass.first_op) {
        end_pass();
        return;
    }
    if (!pass.first_weight) {
        pass.first_weight = identity_of(weight);
        pass.first_op = op->op;
    }
    if (is_product(op)) count_product(weight, taken);
}

/* A router's softmax has neither a mask nor heads. */
static bool is_unfused_attention(const Tensor *op) {
    return op->op == host.op.soft_max && (op->src[1] || op->ne[2] > 1);
}

void summary_planned(const Tensor *op, bool taken) {
    if (is_unfused_attention(op))
        summary_planned_attention("flash attention is off (-fa on, flash_attn=True or "
                                  "OLLAMA_FLASH_ATTENTION=1 turns it on)");
    const Weight *weight = is_product(op) ? weight_of(op->src[0]) : NULL;
    const bool is_new = weight && weight->counted_in == AWAITED; /* and so is its model */
    if (!counting && !is_new) return;
    pthread_mutex_lock(&mutex);
    if (!counting && is_new) start_pass();
    if (counting) count_node(op, taken);
    pthread_mutex_unlock(&mutex);
}

void summary_planned_attention(const char *reason) {
    const int outcome = reason ? ATTENTION_LEFT : ATTENTION_TAKEN;
    if (!counting && (attention_seen & outcome)) return;
    pthread_mutex_lock(&mutex);
    Tally *tally = &pass.tally;
    if (!counting) { /* a later context has other settings, so the line is said once more */
        tally->attention_taken = tally->attention_left = 0;
        pass.has_run = pass.is_complete = false;
        counting = true;
    }
    attention_seen |= outcome;
    if (!reason)
        tally->attention_taken++;
    else if (!tally->attention_left++)
        KEEP(tally->attention_reason, reason);
    pthread_mutex_unlock(&mutex);
}

void summary_computing(void) {
    if (!counting) return;
    pthread_mutex_lock(&mutex);
    if (!pass.has_run && (pass.first_weight || attention_seen)) {
        pass.has_run = true;
        KEEP(pass.tally.gpu, gpu_ahead());
        KEEP(pass.tally.matrix_unit, matrix_unit_ahead());
    }
    if (pass.is_complete) end_pass();
    pthread_mutex_unlock(&mutex);
}

void summary_offered(const Tensor *matrix) {
    pthread_mutex_lock(&mutex);
    end_pass();
    if (!counting) start_pass();
    if (!is_packable(matrix)) note_other_type(matrix);
    pthread_mutex_unlock(&mutex);
}

void summary_declined(const Remark *remark) {
    pthread_mutex_lock(&mutex);
    pass.tally.remark = *remark;
    pthread_mutex_unlock(&mutex);
}

void summary_found_weight(void) {
    pthread_mutex_lock(&mutex);
    if (!counting) start_pass();
    pthread_mutex_unlock(&mutex);
}

void summary_await(Weight *weight) {
    pthread_mutex_lock(&mutex);
    weight->counted_in = AWAITED;
    weights_awaited++;
    pthread_mutex_unlock(&mutex);
}

void summary_forget(Weight *weight) {
    pthread_mutex_lock(&mutex);
    if (weight->counted_in == AWAITED) weights_awaited--;
    if (weight->counted_in == pass_number) end_pass();
    pthread_mutex_unlock(&mutex);
}

size_t summary_begin(void) {
    pthread_mutex_lock(&mutex);
    const size_t taken = pass.tally.tensors + pass.tally.attention_taken;
    start_pass();
    may_speak = true;
    pthread_mutex_unlock(&mutex);
    return taken;
}

/* For a program that ends within its first pass. */
__attribute__((destructor)) static void say_at_exit(void) {
    if (pthread_mutex_trylock(&mutex)) return;
    end_pass();
    pthread_mutex_unlock(&mutex);
}
