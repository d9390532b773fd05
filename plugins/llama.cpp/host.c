#include "host.h"

#include <string.h>
#include <strings.h>

#include "libraries.h"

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
        GGML_FUNCTIONS(ENTRY)
#undef ENTRY
    };
    for (size_t i = 0; i < COUNT(all); i++) {
        Function function = function_in(library, all[i].name);
        if (!function) return all[i].name;
        memcpy((char *)&ggml + all[i].offset, &function, sizeof function);
    }
    return NULL;
}

/* The host does not tell where its names end, so this stops at one that comes near the end. */
static const char *find_number(const char *(*name_of)(int), const char *last, Named wanted) {
    for (int number = 0;; number++) {
        const char *name = name_of(number);
        if (!name) continue; /* a type that was withdrawn */
        if (!strcasecmp(name, wanted.name)) {
            *wanted.number = number;
            return NULL;
        }
        if (!strcasecmp(name, last)) return wanted.name;
    }
}

static const char *find_numbers(void) {
    const Named operations[] = {{"NONE", &host.op.none},
                                {"VIEW", &host.op.view},
                                {"RESHAPE", &host.op.reshape},
                                {"PERMUTE", &host.op.permute},
                                {"TRANSPOSE", &host.op.transpose},
                                {"GET_ROWS", &host.op.get_rows},
                                {"MUL", &host.op.mul},
                                {"MUL_MAT", &host.op.mul_mat},
                                {"MUL_MAT_ID", &host.op.mul_mat_id},
                                {"SOFT_MAX", &host.op.soft_max},
                                {"FLASH_ATTN_EXT", &host.op.flash_attn_ext}};
    const Named types[] = {{"f32", &host.type.f32},   {"f16", &host.type.f16},
                           {"bf16", &host.type.bf16}, {"i32", &host.type.i32},
                           {"q8_0", &host.type.q8_0}, {"q4_0", &host.type.q4_0}};
    const char *missing = NULL;
    for (size_t i = 0; !missing && i < COUNT(operations); i++)
        missing = find_number(ggml.op_name, "OPT_STEP_ADAMW", operations[i]);
    for (size_t i = 0; !missing && i < COUNT(types); i++)
        missing = find_number(ggml.type_name, "tq2_0", types[i]);
    return missing;
}

const char *bind_host(void *library) {
    Function extra_types = function_in(library, EXTRA_TYPES_SYMBOL);
    if (!extra_types) extra_types = function_in(library, OLD_EXTRA_TYPES_SYMBOL);
    if (!extra_types) return "ggml_backend_cpu_get_extra_buffer_types";
    const char *missing = bind_functions(library);
    if (missing || (missing = find_numbers())) return missing;

    host.registration = ggml.backend_cpu_reg();
    host.device = ggml.backend_reg_dev_get(host.registration, 0);
    host.extra_types = ((ExtraTypes * (*)(void)) extra_types)();
    host.is_numa = (bool (*)(void))offered_by_host("ggml_backend_cpu_is_numa");
    return host.is_numa ? NULL : "ggml_backend_cpu_is_numa";
}

Function offered_by_host(const char *name) {
    return ggml.backend_reg_get_proc_address(host.registration, name);
}

bool run_on_host(Context *context, Tensor *node, int threads, ThreadPool *pool) {
    Backend *backend = ggml.backend_cpu_init();
    if (!backend) return false;
    ggml.backend_cpu_set_n_threads(backend, threads);
    if (pool) ggml.backend_cpu_set_threadpool(backend, pool);
    Graph *graph = ggml.new_graph_custom(context, 8, false);
    ggml.build_forward_expand(graph, node);
    int status = ggml.backend_graph_compute(backend, graph);
    ggml.backend_free(backend);
    return status == STATUS_SUCCESS;
}
