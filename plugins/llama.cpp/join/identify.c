/* A getter that is given an array of 0, 1, 2 ... returns its field's place. A wrapper that is given
 * a table of numbered functions calls the one in its method's slot. */
#include "join/identify.h"

#include <stdalign.h>
#include <string.h>

#include "host/buffers.h"

enum { CONTEXT_BYTES = 16 << 10 };

/* ---- The outline ---- */

static bool tensors_fit(void) {
    if (ggml.tensor_overhead() != TENSOR_OVERHEAD) return false;
    ggml_context *context = ggml.init((ggml_init_params){CONTEXT_BYTES, NULL, false});
    if (!context) return false;
    static const int64_t shape[GGML_MAX_DIMS] = {2, 3, 5, 1};
    static const size_t strides[GGML_MAX_DIMS] = {2, 4, 12, 60};
    ggml_tensor *whole = ggml.new_tensor_3d(context, host.type.f16, 2, 3, 5);
    const ggml_tensor *view = ggml.view_1d(context, whole, 2, 24);
    bool fit = whole->type == host.type.f16 && !memcmp(whole->ne, shape, sizeof shape) &&
               !memcmp(whole->nb, strides, sizeof strides) && whole->name == ggml.get_name(whole) &&
               whole->data == ggml.get_data(whole) && view->op == host.op.view &&
               view->op_params[0] == 24 && view->src[0] == whole && view->view_src == whole &&
               view->view_offs == 24;
    ggml.free(context);
    return fit;
}

const char *measure_outline(void) {
    Word places[4 * MOST_METHODS];
    for (size_t i = 0; i < COUNT(places); i++) places[i].number = i;
    uintptr_t device = (uintptr_t)ggml.backend_buft_get_device((ggml_backend_buffer_type *)places);
    uintptr_t type = (uintptr_t)ggml.backend_buffer_get_type((ggml_backend_buffer *)places);
    host.layout.outline = (Outline){host.registration->api_version, (int)device, (int)type};
    if (device > MOST_METHODS) return "buffer types";
    if (type > MOST_METHODS ||
        ggml.backend_buffer_get_size((ggml_backend_buffer *)places) != type + SIZE_WORD ||
        ggml.backend_buffer_get_usage((ggml_backend_buffer *)places) != (int)type + USAGE_WORD)
        return "buffers";
    if (!tensors_fit()) return "tensors";
    host.backend_context_slot =
        (int)(uintptr_t)ggml.backend_get_device((ggml_backend *)places) + CONTEXT_WORD;
    return host.backend_context_slot > MOST_METHODS ? "backends" : NULL;
}

/* ---- Numbered functions ---- */

/* Integers and pointers travel in the same registers, so one signature serves every method. */
enum { ARGUMENTS = 5 };

typedef struct {
    int slot;
    uintptr_t arguments[ARGUMENTS];
} Call;

static Call latest;
static Word numbered[MOST_METHODS];

static const void *record(Call call) {
    latest = call;
    return numbered;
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

/* That of the latest call, or -1 if it had other arguments than those up to the first 0. An int
 * fills only half of its register. */
static int slot_called(const uintptr_t expected[ARGUMENTS]) {
    for (size_t i = 0; i < ARGUMENTS && expected[i]; i++)
        if ((uint32_t)latest.arguments[i] != (uint32_t)expected[i]) return -1;
    return latest.slot;
}

#define AT(pointer) ((uintptr_t)(pointer))
#define SLOT_OF(call, ...)                                                                         \
    (latest = (Call){.slot = -1}, (void)(call), slot_called((uintptr_t[ARGUMENTS]){__VA_ARGS__}))
#define SLOT_IN(type, member) ((int)(offsetof(type, member) / sizeof(Word)))

static bool all_found(const int *slots, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (slots[i] < 0) return false;
    return true;
}

/* ---- The slots ---- */

static bool measure_type(ggml_backend_buffer_type *type) {
    int *slots = host.layout.type_slots;
    slots[TYPE_NAME] = SLOT_OF(ggml.backend_buft_name(type), AT(type));
    slots[TYPE_ALLOCATE] = SLOT_OF(ggml.backend_buft_alloc_buffer(type, 64), AT(type), 64);
    slots[TYPE_ALIGNMENT] = SLOT_OF(ggml.backend_buft_get_alignment(type), AT(type));
    return all_found(slots, TYPE_METHODS);
}

static bool measure_buffer(ggml_context *context) {
    static alignas(64) char memory[64];
    ggml_backend_buffer *buffer = ggml.backend_cpu_buffer_from_ptr(memory, sizeof memory);
    ggml_tensor *tensor = ggml.new_tensor_3d(context, host.type.f32, 4, 1, 1);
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

static bool measure_registration(void) {
    ggml_backend_reg made, *r = memcpy(&made, numbered, sizeof made);
    const char *name = "";
    host.proc_address_slot = SLOT_OF(ggml.backend_reg_get_proc_address(r, name), AT(r), AT(name));
    return host.proc_address_slot >= 0 &&
           SLOT_OF(ggml.backend_reg_name(r), AT(r)) == SLOT_IN(ggml_backend_reg, name) &&
           SLOT_OF(ggml.backend_reg_dev_count(r), AT(r)) == SLOT_IN(ggml_backend_reg, device_count);
}

/* The wrappers only pass their second argument on. */
static bool measure_device_and_backend(void *argument) {
    void *object = numbered;
    const uintptr_t o = AT(object), a = AT(argument);
    int *device = host.device_slots, *backend = host.backend_slots;
    device[DEVICE_INIT_BACKEND] = SLOT_OF(ggml.backend_dev_init(object, argument), o, a);
    device[DEVICE_SUPPORTS_OP] = SLOT_OF(ggml.backend_dev_supports_op(object, argument), o, a);
    device[DEVICE_SUPPORTS_BUFT] = SLOT_OF(ggml.backend_dev_supports_buft(object, argument), o, a);
    backend[BACKEND_FREE] = SLOT_OF(ggml.backend_free(object), o);
    backend[BACKEND_GRAPH_COMPUTE] =
        SLOT_OF(ggml.backend_graph_compute_async(object, argument), o, a);
    backend[BACKEND_PLAN_CREATE] = SLOT_OF(ggml.backend_graph_plan_create(object, argument), o, a);
    backend[BACKEND_PLAN_COMPUTE] =
        SLOT_OF(ggml.backend_graph_plan_compute(object, argument), o, a);
    backend[BACKEND_PLAN_FREE] = SLOT_OF(ggml.backend_graph_plan_free(object, argument), o, a);
    return all_found(device, DEVICE_METHODS) && all_found(backend, BACKEND_METHODS);
}

/* ---- Real objects ---- */

static bool threads_fit(void) {
    enum { THREADS = 77 };
    ggml_backend *backend = ggml.backend_cpu_init();
    if (!backend) return false;
    ggml.backend_cpu_set_n_threads(backend, THREADS);
    const Word *context = words_of(backend) + host.backend_context_slot;
    const bool fit = context[-CONTEXT_WORD].pointer == host.device && context->pointer &&
                     threads_of(backend) == THREADS;
    ggml.backend_free(backend);
    return fit;
}

/* A new graph's nodes follow it directly. What it leaves zero, a copy can do without. */
static bool measure_graph(ggml_context *context, ggml_cgraph *graph) {
    ggml_tensor *term = ggml.new_tensor_3d(context, host.type.f32, 4, 1, 1);
    ggml_tensor *node = ggml.add(context, term, term);
    ggml.build_forward_expand(graph, node);
    host.compute_flag = node->flags;
    ggml_tensor **nodes = ggml.graph_nodes(graph);
    host.graph_words = (AT(nodes) - AT(graph)) / sizeof(Word);
    if (host.graph_words > COUNT(host.is_graphs_own) || graph->nodes != nodes ||
        graph->n_nodes != 1 || graph->n_leafs != 1 || *nodes != node)
        return false;
    for (size_t i = 0; i < host.graph_words; i++)
        host.is_graphs_own[i] = words_of(graph)[i].number != 0;
    return true;
}

static const char *measure_in(ggml_context *context) {
    Word words[TYPE_WORDS] = {0};
    if (!measure_type(memcpy(words, numbered, host.layout.outline.type_methods * sizeof(Word))))
        return "buffer types";
    if (!measure_buffer(context)) return "buffers";
    ggml_cgraph *graph = ggml.new_graph_custom(context, 8, false);
    if (!measure_graph(context, graph)) return "graphs";
    return measure_registration() && measure_device_and_backend(graph) && threads_fit()
               ? NULL
               : "backends";
}

const char *measure_slots(void) {
    number_methods();
    ggml_context *context = ggml.init((ggml_init_params){CONTEXT_BYTES, NULL, true});
    if (!context) return "contexts";
    const char *part = measure_in(context);
    ggml.free(context);
    return part;
}
