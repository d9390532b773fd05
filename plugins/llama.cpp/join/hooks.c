#include "join/hooks.h"

#include "join/backends.h"
#include "ops/floats.h"
#include "weights/budget.h"
#include "weights/buffer.h"
#include "weights/loader.h"
#include "weights/precedence.h"

#define EXTRA_TYPES_NAME "ggml_backend_dev_get_extra_bufts"
#define OUR_NAME "lowgemm_is_hooked"

static struct {
    Function (*get_proc_address)(ggml_backend_reg *, const char *);
    ggml_backend *(*init_backend)(ggml_backend_device *, const char *);
    bool (*supports_op)(ggml_backend_device *, const ggml_tensor *);
    bool (*supports_buft)(ggml_backend_device *, ggml_backend_buffer_type *);
    ggml_backend_buffer *(*alloc_buffer)(ggml_backend_buffer_type *, size_t);
    bool (*blas_supports_op)(ggml_backend_device *, const ggml_tensor *);
} hosts;

/* Other threads may be calling the method, so the host's is kept first. */
static void replace(const void *object, int slot, void *kept, Function ours) {
    memcpy(kept, words_of(object) + slot, sizeof(Word));
    atomic_thread_fence(memory_order_release);
    words_of(object)[slot].function = ours;
}

/* ---- Weights ---- */

static ExtraTypes get_extra_types(ggml_backend_device *device) {
    ExtraTypes (*list)(ggml_backend_device *) =
        (ExtraTypes(*)(ggml_backend_device *))hosts.get_proc_address(host.registration,
                                                                     EXTRA_TYPES_NAME);
    return extra_types_with_ours(list ? list(device) : NULL);
}

static Function get_proc_address(ggml_backend_reg *registration, const char *name) {
    if (!strcmp(name, EXTRA_TYPES_NAME)) return (Function)get_extra_types;
    if (!strcmp(name, OUR_NAME)) return (Function)is_hooked;
    return hosts.get_proc_address(registration, name);
}

/* The loader asks with a weight that has no data yet, to choose its buffer. A model that is only
 * being measured has none either, but its buffers are marked as weights by then. */
static bool is_on_trial(const ggml_tensor *tensor) {
    return tensor->buffer && !tensor->data &&
           ggml.backend_buffer_get_usage(tensor->buffer) != USAGE_WEIGHTS;
}

/* The host's AMX buffer takes F16 weights too, but has only vector kernels for them. */
static bool is_f16_for_amx(const ggml_tensor *weight) {
    return weight->type == host.type.f16 &&
           !strcmp(ggml.backend_buft_name(type_of_buffer(weight->buffer)), "AMX");
}

static bool answer_loader(const ggml_tensor *op) {
    const bool is_multiplied = is_product_we_run(op);
    return (is_multiplied || is_lookup_we_run(op)) && accept_from_loader(op->src[0], is_multiplied);
}

/* llama.cpp's --fit adds up the buffers of the host's own memory, and would take our weights for
 * free. It builds the measured model's graph first, which is where we see it. */
static void show_if_measured(const ggml_tensor *source) {
    if (is_in_our_buffer(source) && !ggml.backend_buffer_get_size(source->buffer))
        count_as_hosts(source->buffer);
}

/* Whatever we do not run with a weight of ours, the host does with the bytes that we lend it. */
static bool supports_op(ggml_backend_device *device, const ggml_tensor *op) {
    bool uses_our_buffer = is_in_our_buffer(owner_of(op));
    for (size_t i = 0; i < GGML_MAX_SRC; i++) {
        const ggml_tensor *source = op->src[i];
        if (!source) continue;
        if (is_on_trial(source) && is_in_our_buffer(source))
            return source == op->src[0] && answer_loader(op);
        if (is_on_trial(source) && is_f16_for_amx(source)) return false;
        uses_our_buffer |= is_in_our_buffer(owner_of(source));
        show_if_measured(source);
    }
    return uses_our_buffer || hosts.supports_op(device, op);
}

static bool supports_buft(ggml_backend_device *device, ggml_backend_buffer_type *type) {
    return type == our_buffer_type || hosts.supports_buft(device, type);
}

static ggml_backend_buffer *alloc_buffer(ggml_backend_buffer_type *type, size_t bytes) {
    budget_before_allocation(bytes);
    return hosts.alloc_buffer(type, bytes);
}

/* ---- Graphs ---- */

static bool blas_supports_op(ggml_backend_device *device, const ggml_tensor *op) {
    return !is_float_product(op) && !is_rotation(op) && hosts.blas_supports_op(device, op);
}

/* The scheduler would give it large batches' float products and rotations, and so other bits. */
static void hook_blas(void) {
    static Mutex mutex = UNLOCKED;
    lock(&mutex);
    const ggml_backend_device *blas = hosts.blas_supports_op ? NULL : device_named("BLAS");
    if (blas)
        replace(blas, host.device_slots[DEVICE_SUPPORTS_OP], (void *)&hosts.blas_supports_op,
                (Function)blas_supports_op);
    unlock(&mutex);
}

static atomic_bool has_made_a_backend;

static ggml_backend *init_backend(ggml_backend_device *device, const char *options) {
    ggml_backend *backend = hosts.init_backend(device, options);
    if (backend) hook_backend(backend, false);
    hook_blas();
    has_made_a_backend = true;
    return backend;
}

__attribute__((destructor)) static void say_if_passed_by(void) {
    if (was_a_model_stored() && !has_made_a_backend)
        say("took nothing: a model was loaded, but no backend was made through the CPU's device");
}

/* ---- Replacing them ---- */

#define REPLACE(object, slot, method)                                                              \
    replace(object, slot, (void *)&hosts.method, (Function)(method))

void hook_host(void) {
    const int *slots = host.device_slots;
    REPLACE(host.device, slots[DEVICE_INIT_BACKEND], init_backend);
    REPLACE(host.device, slots[DEVICE_SUPPORTS_OP], supports_op);
    REPLACE(host.device, slots[DEVICE_SUPPORTS_BUFT], supports_buft);
    REPLACE(ggml.backend_cpu_buffer_type(), host.layout.type_slots[TYPE_ALLOCATE], alloc_buffer);
    REPLACE(host.registration, host.proc_address_slot, get_proc_address);
}

bool is_hooked(void) {
    return offered_by_host(OUR_NAME) != NULL;
}
