#include "loader.h"

#include <string.h>

#include "budget.h"
#include "operations.h"
#include "origin.h"
#include "process.h"
#include "summary.h"

static _Thread_local bool embedding_is_only_looked_up;
static _Thread_local size_t locked_before_loading = SIZE_MAX;

/* The one table that llama.cpp may also multiply by. Its loader then holds it once, if both uses
 * choose the same buffer type. */
static bool is_embedding(const Tensor *tensor) {
    return !strcmp(tensor->name, "token_embd.weight");
}

/* whisper.cpp names no tensor, and tries only the look-up of a table that is its head as well. */
static bool is_unnamed(const Tensor *tensor) {
    return !*tensor->name;
}

static bool has_addresses_for_model(void) {
    Remark remark;
    if (room_for_addresses().bytes == SIZE_MAX || has_addresses_for(open_models_bytes(), &remark))
        return true;
    summary_declined(&remark);
    return false;
}

bool answer_loader(const Tensor *op) {
    const Tensor *weight = op->src[0];
    if (is_product(op)) summary_offered(weight);
    if (weight->view_src || !ggml.is_contiguous(weight) || !is_packable(weight)) return false;
    const bool looked_up = (is_embedding(weight) || is_unnamed(weight)) && is_lookup_we_run(op);
    if ((!looked_up && !is_product_we_run(op)) || !has_addresses_for_model()) return false;
    if (is_embedding(weight)) embedding_is_only_looked_up = looked_up;
    locked_before_loading = locked_bytes();
    return true;
}

bool is_loading_a_model(void) {
    return locked_before_loading != SIZE_MAX;
}

bool is_only_looked_up(const Tensor *tensor) {
    return embedding_is_only_looked_up && is_embedding(tensor);
}

/* The host locks only buffers that it can read itself, and does so before it fills ours. */
bool host_locks_memory(void) {
    return locked_bytes() > locked_before_loading;
}
