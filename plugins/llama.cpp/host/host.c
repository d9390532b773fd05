#include "host/host.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "os/launch.h"
#include "os/libraries.h"

Functions ggml;
Host host;

typedef struct {
    const char *name;
    int *number;
} Named;

static const char *bind_functions(void *library) {
    static const struct {
        const char *name;
        size_t offset;
    } all[] = {
#define ENTRY(result, name, ...) {"ggml_" #name, offsetof(Functions, name)},
        GGML_FUNCTIONS(ENTRY) NEWER_GGML_FUNCTIONS(ENTRY)
#undef ENTRY
    };
    for (size_t i = 0; i < COUNT(all); i++) {
        Function function = function_in(library, all[i].name);
        if (!function && all[i].offset < offsetof(Functions, swiglu_oai)) return all[i].name;
        memcpy((char *)&ggml + all[i].offset, &function, sizeof function);
    }
    return NULL;
}

/* The host does not tell where its names end, so this stops at one that comes near the end. */
static const char *find_number(const char *(*name_of)(int), const char *last, Named wanted) {
    for (int number = 0;; number++) {
        const char *name = name_of(number);
        if (!name) continue; /* a type that was withdrawn */
        if (is_same_name(name, wanted.name)) {
            *wanted.number = number;
            return NULL;
        }
        if (is_same_name(name, last)) return wanted.name;
    }
}

static const char *find_numbers(void) {
    const Named operations[] = {
        {"NONE", &host.op.none},           {"VIEW", &host.op.view},
        {"RESHAPE", &host.op.reshape},     {"PERMUTE", &host.op.permute},
        {"TRANSPOSE", &host.op.transpose}, {"GET_ROWS", &host.op.get_rows},
        {"MUL_MAT", &host.op.mul_mat},     {"MUL_MAT_ID", &host.op.mul_mat_id},
        {"SOFT_MAX", &host.op.soft_max},   {"FLASH_ATTN_EXT", &host.op.flash_attn_ext}};
    const Named types[] = {{"f32", &host.type.f32},
                           {"f16", &host.type.f16},
                           {"bf16", &host.type.bf16},
                           {"i32", &host.type.i32},
                           {"q8_0", &host.type.q8_0}};
    const char *missing = NULL;
    for (size_t i = 0; !missing && i < COUNT(operations); i++)
        missing = find_number(ggml.op_name, "OPT_STEP_ADAMW", operations[i]);
    for (size_t i = 0; !missing && i < COUNT(types); i++)
        missing = find_number(ggml.type_name, "tq2_0", types[i]);
    return missing;
}

const char *bind_host(void *library) {
    const char *missing = bind_functions(library);
    if (missing || (missing = find_numbers())) return missing;

    host.registration = ggml.backend_cpu_reg();
    host.device = ggml.backend_reg_dev_get(host.registration, 0);
    host.is_numa = (bool (*)(void))offered_by_host("ggml_backend_cpu_is_numa");
    return host.is_numa ? NULL : "ggml_backend_cpu_is_numa";
}

Function offered_by_host(const char *name) {
    return ggml.backend_reg_get_proc_address(host.registration, name);
}

void note(const char *format, ...) {
    enum { GGML_LOG_LEVEL_INFO = 2 };
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (log_level() > LOG_NOTHING) ggml.log_internal(GGML_LOG_LEVEL_INFO, "lowgemm: %s\n", text);
}

/* ---- Graphs of our own ---- */

enum { SMALL_CONTEXT = 4096 };

static ggml_context *context_in(void *memory) {
    ggml_context *context = ggml.init((ggml_init_params){SMALL_CONTEXT, next_line(memory), true});
    if (!context) give_up("the host has no context left");
    return context;
}

ggml_tensor custom_node(ggml_custom1_op_t kernel, int threads, void *argument) {
    static ggml_tensor nothing = {.ne = {1, 1, 1, 1}};
    char memory[CACHE_LINE + SMALL_CONTEXT];
    ggml_context *context = context_in(memory);
    ggml_tensor *input = ggml.new_tensor_3d(context, host.type.f32, 1, 1, 1);
    ggml_tensor node = *ggml.map_custom1(context, input, kernel, threads, argument);
    ggml.free(context);
    node.src[0] = &nothing;
    node.flags |= host.compute_flag;
    return node;
}

WholeGraph graph_like(const ggml_cgraph *original, ggml_tensor **nodes, size_t count) {
    WholeGraph copy = {.words = {{0}}};
    for (size_t i = 0; i < host.graph_words; i++)
        if (host.is_graphs_own[i]) memcpy(&copy.words[i], words_of(original) + i, sizeof(Word));
    copy.graph.nodes = nodes;
    copy.graph.n_nodes = (int)count;
    return copy;
}

bool run_on_host(ggml_tensor *node, size_t threads) {
    ggml_backend *backend = ggml.backend_cpu_init();
    if (!backend) return false;
    ggml.backend_cpu_set_n_threads(backend, (int)least(threads, GGML_MAX_N_THREADS));
    char memory[CACHE_LINE + SMALL_CONTEXT];
    ggml_context *context = context_in(memory);
    node->flags |= host.compute_flag;
    WholeGraph graph = graph_like(ggml.new_graph_custom(context, 1, false), &node, 1);
    const int status = ggml.backend_graph_compute(backend, &graph.graph);
    ggml.free(context);
    ggml.backend_free(backend);
    return status == GGML_STATUS_SUCCESS;
}
