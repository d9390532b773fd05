#include "weights/loader.h"

#include <string.h>

#include "os/origin.h"
#include "os/process.h"
#include "weights/budget.h"

static _Thread_local bool embedding_is_only_looked_up;
static _Thread_local size_t locked_before_loading = SIZE_MAX;

static Mutex mutex = UNLOCKED;
static Remark refusal;

/* The one table that llama.cpp may also multiply by. Its loader then holds it once, if both uses
 * choose the same buffer type. */
static bool is_embedding(const ggml_tensor *tensor) {
    return !strcmp(tensor->name, "token_embd.weight");
}

/* whisper.cpp names no tensor, and tries only the look-up of a table that is its head as well. */
static bool is_unnamed(const ggml_tensor *tensor) {
    return !*tensor->name;
}

bool accept_from_loader(const ggml_tensor *weight, bool is_multiplied) {
    if (weight->view_src || !ggml.is_contiguous(weight) || !is_packable(weight)) return false;
    if (!is_multiplied && !is_embedding(weight) && !is_unnamed(weight)) return false;
    Remark remark = {0};
    const bool has_addresses =
        room_for_addresses().bytes == SIZE_MAX || has_addresses_for(open_models_bytes(), &remark);
    remember_refusal(&remark);
    if (!has_addresses) return false;
    if (is_embedding(weight)) embedding_is_only_looked_up = !is_multiplied;
    locked_before_loading = locked_bytes();
    return true;
}

void remember_refusal(const Remark *remark) {
    lock(&mutex);
    refusal = *remark;
    unlock(&mutex);
}

Remark latest_refusal(void) {
    lock(&mutex);
    const Remark remark = refusal;
    unlock(&mutex);
    return remark;
}

bool is_loading_a_model(void) {
    return locked_before_loading != SIZE_MAX;
}

bool is_only_looked_up(const ggml_tensor *tensor) {
    return embedding_is_only_looked_up && is_embedding(tensor);
}

/* The host locks only buffers that it can read itself, and does so before it fills ours. */
bool host_locks_memory(void) {
    return is_loading_a_model() && locked_bytes() > locked_before_loading;
}
