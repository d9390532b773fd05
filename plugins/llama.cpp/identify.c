/* A getter that is given an array of 0, 1, 2 ... returns its field's place. A wrapper that is given
 * a table of numbered functions calls the one in its method's slot. */
#include "identify.h"

#include <stdalign.h>
#include <string.h>

#include "libraries.h"

enum { CONTEXT_BYTES = 16 << 10, MOST_EXTRA_TYPES = 16 };

/* ---- The outline ---- */

static bool tensors_fit(void) {
    if (ggml.tensor_overhead() != TENSOR_OVERHEAD) return false;
    Context *context = ggml.init((ContextOptions){CONTEXT_BYTES, NULL, false});
    if (!context) return false;
    static const int64_t shape[AXES] = {2, 3, 5, 1};
    static const size_t strides[AXES] = {2, 4, 12, 60};
    Tensor *whole = ggml.new_tensor_3d(context, host.type.f16, 2, 3, 5);
    const Tensor *view = ggml.view_1d(context, whole, 2, 24);
    bool fit = whole->type == host.type.f16 && !memcmp(whole->ne, shape, sizeof shape) &&
               !memcmp(whole->nb, strides, sizeof strides) && whole->name == ggml.get_name(whole) &&
               whole->data == ggml.get_data(whole) && view->op == host.op.view &&
               view->op_params[0] == 24 && view->src[0] == whole && view->view_src == whole &&
               view->view_offs == 24;
    ggml.free(context);
    return fit;
}

static bool table_fits(void *library, const char *symbol, size_t methods_bytes) {
    size_t bytes = size_of_symbol(library, symbol);
    return !bytes || bytes == TABLE_HEADER_BYTES + methods_bytes;
}

const char *measure_outline(void *library) {
    Word places[4 * MOST_METHODS];
    for (size_t i = 0; i < COUNT(places); i++) places[i].number = i;
    uintptr_t device = (uintptr_t)ggml.backend_buft_get_device((BufferType *)places);
    uintptr_t type = (uintptr_t)ggml.backend_buffer_get_type((Buffer *)places);
    host.layout.outline = (Outline){host.registration->api_version, (int)device, (int)type};
    if (device > MOST_METHODS) return "buffer types";
    if (type > MOST_METHODS || ggml.backend_buffer_get_size((Buffer *)places) != type + SIZE_WORD ||
        ggml.backend_buffer_get_usage((Buffer *)places) != (int)type + USAGE_WORD)
        return "buffers";
    if (!tensors_fit()) return "tensors";
    const ExtraTypes *list = host.extra_types;
    if (list->begin > list->end || list->end > list->limit ||
        list->limit - list->begin > MOST_EXTRA_TYPES)
        return "extra buffer types";
    if (!table_fits(library, KERNEL_TABLE_SYMBOL, sizeof(KernelMethods)) ||
        !table_fits(library, EXTENSION_TABLE_SYMBOL, sizeof(ExtensionMethods)))
        return "virtual functions";
    return NULL;
}

/* ---- Numbered functions ---- */

/* Integers and pointers travel in the same registers, so one signature serves every method. */
enum { ARGUMENTS = 5 };

typedef struct {
    int slot;
    uintptr_t arguments[ARGUMENTS];
} Call;

static Call calls[2];
static size_t call_count;
static Word numbered[MOST_METHODS];
static const Word *const numbered_object = numbered; /* as C++ sees one */

static const void *record(Call call) {
    if (call_count < COUNT(calls)) calls[call_count++] = call;
    return &numbered_object;
}

// clang-format off
#define NUMBERS(F) F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9) F(10) F(11) F(12) F(13) F(14) \
    F(15) F(16) F(17) F(18) F(19) F(20) F(21) F(22) F(23)
#define DEFINE(n) \
    static const void *method_##n(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e) { \
        return record((Call){n, {a, b, c, d, e}}); \
    }
#define STORE(n) numbered[n].function = (Function)method_##n;
NUMBERS(DEFINE)
static void number_methods(void) { NUMBERS(STORE) }
// clang-format on

/* Takes the oldest recorded call and gives its slot, or -1 if it had other arguments than those up
 * to the first 0. An int fills only half of its register. */
static int take_call(const uintptr_t expected[ARGUMENTS]) {
    if (!call_count) return -1;
    Call call = calls[0];
    calls[0] = calls[1];
    call_count--;
    for (size_t i = 0; i < ARGUMENTS && expected[i]; i++)
        if ((uint32_t)call.arguments[i] != (uint32_t)expected[i]) return -1;
    return call.slot;
}

#define AT(pointer) ((uintptr_t)(pointer))
#define NEXT_SLOT(...) take_call((uintptr_t[ARGUMENTS]){__VA_ARGS__})
#define SLOT_OF(call, ...) (call_count = 0, (void)(call), NEXT_SLOT(__VA_ARGS__))
#define SLOT_IN(type, member) ((int)(offsetof(type, member) / sizeof(Word)))

static bool all_found(const int *slots, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (slots[i] < 0) return false;
    return true;
}

/* ---- The slots ---- */

static bool measure_type(BufferType *type) {
    int *slots = host.layout.type_slots;
    slots[TYPE_NAME] = SLOT_OF(ggml.backend_buft_name(type), AT(type));
    slots[TYPE_ALLOCATE] = SLOT_OF(ggml.backend_buft_alloc_buffer(type, 64), AT(type), 64);
    slots[TYPE_ALIGNMENT] = SLOT_OF(ggml.backend_buft_get_alignment(type), AT(type));
    return all_found(slots, TYPE_METHODS);
}

static bool measure_buffer(Context *context) {
    static alignas(64) char memory[64];
    Buffer *buffer = ggml.backend_cpu_buffer_from_ptr(memory, sizeof memory);
    Tensor *tensor = ggml.new_tensor_3d(context, host.type.f32, 4, 1, 1);
    ggml.backend_tensor_alloc(buffer, tensor, memory);
    if (tensor->buffer != buffer || context_of_buffer(buffer) != memory) {
        ggml.backend_buffer_free(buffer);
        return false;
    }
    memcpy(buffer, numbered, host.layout.outline.buffer_methods * sizeof(Word));
    const uintptr_t b = AT(buffer), t = AT(tensor), m = AT(memory);
    int *slots = host.layout.buffer_slots;
    slots[BUFFER_BASE] = SLOT_OF(ggml.backend_buffer_get_base(buffer), b);
    slots[BUFFER_INIT_TENSOR] = SLOT_OF(ggml.backend_buffer_init_tensor(buffer, tensor), b, t);
    slots[BUFFER_MEMSET] = SLOT_OF(ggml.backend_tensor_memset(tensor, 7, 4, 8), b, t, 7, 4, 8);
    slots[BUFFER_SET] = SLOT_OF(ggml.backend_tensor_set(tensor, memory, 4, 8), b, t, m, 4, 8);
    slots[BUFFER_GET] = SLOT_OF(ggml.backend_tensor_get(tensor, memory, 4, 8), b, t, m, 4, 8);
    slots[BUFFER_CLEAR] = SLOT_OF(ggml.backend_buffer_clear(buffer, 7), b, 7);
    slots[BUFFER_FREE] = SLOT_OF(ggml.backend_buffer_free(buffer), b);
    return all_found(slots, BUFFER_METHODS);
}

static bool registrations_fit(void) {
    Registration made, *r = memcpy(&made, numbered, sizeof made);
    return SLOT_OF(ggml.backend_reg_name(r), AT(r)) == SLOT_IN(Registration, name) &&
           SLOT_OF(ggml.backend_reg_dev_count(r), AT(r)) == SLOT_IN(Registration, device_count);
}

static bool measure_backend(Graph *graph) {
    Word made[MOST_METHODS];
    void *object = memcpy(made, numbered, sizeof made);
    const char *options = "";
    host.init_backend_slot =
        SLOT_OF(ggml.backend_dev_init(object, options), AT(object), AT(options));
    host.graph_compute_slot =
        SLOT_OF(ggml.backend_graph_compute_async(object, graph), AT(object), AT(graph));
    return host.init_backend_slot >= 0 && host.graph_compute_slot >= 0;
}

/* `type` is the only extra buffer type, and its context is the numbered object. */
static bool virtual_functions_fit(BufferType *type, Tensor *node) {
    const uintptr_t object = AT(&numbered_object), op = AT(node);
    const int traits = SLOT_IN(ExtensionMethods, get_tensor_traits);
    const Worker worker = {0};
    size_t bytes = 0;
    if (SLOT_OF(ggml.cpu_extra_work_size(7, node, &bytes), object, op) != traits ||
        NEXT_SLOT(object, 7, op, AT(&bytes)) != SLOT_IN(KernelMethods, work_size) ||
        SLOT_OF(ggml.cpu_extra_compute_forward(&worker, node), object, op) != traits ||
        NEXT_SLOT(object, AT(&worker), op) != SLOT_IN(KernelMethods, compute_forward))
        return false;
    Buffer *trial = node->src[0]->buffer = ggml.backend_buft_alloc_buffer(type, 0);
    int slot =
        SLOT_OF(ggml.backend_dev_supports_op(host.device, node), object, AT(host.device), op);
    node->src[0]->buffer = NULL;
    ggml.backend_buffer_free(trial);
    return slot == SLOT_IN(ExtensionMethods, supports_op);
}

/* ---- What a kernel is given ---- */

enum { WORK_BYTES = 12345, MOST_PADDING = 1024 };
static Worker seen;

static bool ask_for_work(const Kernel *self, int threads, const Tensor *op, size_t *bytes) {
    (void)self, (void)threads, (void)op;
    *bytes = WORK_BYTES;
    return true;
}

static bool see_worker(const Kernel *self, const Worker *worker, Tensor *op) {
    (void)self, (void)op;
    seen = *worker;
    return true;
}

static const Kernel *watch_all(const Extension *self, const Tensor *op) {
    (void)self, (void)op;
    static const KernelMethods methods = {{0}, ask_for_work, see_worker};
    static const Kernel watcher = {&methods};
    return &watcher;
}

static bool workers_fit(Word *type_context, Context *context, Tensor *node) {
    static const ExtensionMethods methods = {{0}, NULL, watch_all};
    static Extension extension = {&methods};
    type_context->pointer = &extension;
    Word options[256]; /* room for a ggml_threadpool_params */
    ggml.threadpool_params_init(options, 1);
    ThreadPool *pool = ggml.threadpool_new(options);
    if (!pool) return false;
    bool fit = run_on_host(context, node, 1, pool) && seen.thread == 0 && seen.threads == 1 &&
               seen.work_bytes - WORK_BYTES <= MOST_PADDING && seen.work && seen.pool == pool;
    ggml.threadpool_free(pool);
    return fit;
}

static const char *measure_in(Context *context) {
    Word words[TYPE_WORDS] = {0};
    const int methods = host.layout.outline.type_methods;
    BufferType *type = memcpy(words, numbered, methods * sizeof(Word));
    words[methods + CONTEXT_WORD].pointer = (void *)&numbered_object;
    if (!measure_type(type)) return "buffer types";
    if (!measure_buffer(context)) return "buffers";
    if (!registrations_fit() || !measure_backend(ggml.new_graph_custom(context, 8, false)))
        return "backends";

    Tensor *factor = ggml.new_tensor_3d(context, host.type.f32, 4, 1, 1);
    Tensor *node = ggml.mul_mat(context, factor, factor);
    const ExtraTypes hosts_own = *host.extra_types;
    BufferType *list[] = {type};
    *host.extra_types = (ExtraTypes){list, list + 1, list + 1};
    const char *part = NULL;
    if (!virtual_functions_fit(type, node))
        part = "virtual functions";
    else if (!workers_fit(&words[methods + CONTEXT_WORD], context, node))
        part = "kernels' parameters";
    *host.extra_types = hosts_own;
    return part;
}

const char *measure_slots(void) {
    number_methods();
    Context *context = ggml.init((ContextOptions){CONTEXT_BYTES, NULL, true});
    if (!context) return "contexts";
    const char *part = measure_in(context);
    ggml.free(context);
    return part;
}
