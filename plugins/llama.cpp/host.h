/* The ggml that shares our process. Its functions, operations and types are all found by name, so
 * the plug-in has no link-time tie to it. */
#ifndef LOWGEMM_LLAMA_HOST_H
#define LOWGEMM_LLAMA_HOST_H

#include "layouts.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

typedef struct Backend Backend;
typedef struct Context Context;
typedef struct Graph Graph;

/* From ggml's public interface. */
typedef struct {
    size_t bytes;
    void *memory;
    bool no_data;
} ContextOptions;

typedef struct {
    const char *name, *value;
} Feature;

typedef void (*CustomKernel)(Tensor *, const Tensor *, int thread, int threads, void *argument);

enum { STATUS_SUCCESS = 0, STATUS_NO_MEMORY = -2, USAGE_WEIGHTS = 1, USAGE_COMPUTE = 2 };
enum { ALL_THREADS = -1, MOST_THREADS = 512 };

/* The result, the name without "ggml_", and the parameters. */
// clang-format off
#define GGML_FUNCTIONS(F) \
    F(const char *, op_name, int) \
    F(const char *, op_desc, const Tensor *) \
    F(const char *, type_name, int) \
    F(size_t, type_size, int) \
    F(int64_t, blck_size, int) \
    F(size_t, row_size, int, int64_t) \
    F(const TypeTraits *, get_type_traits, int) \
    F(size_t, quantize_chunk, int, const float *, void *, int64_t, int64_t, int64_t, const float *) \
    F(void, log_internal, int, const char *, ...) \
    F(size_t, tensor_overhead, void) \
    F(size_t, nbytes, const Tensor *) \
    F(bool, is_contiguous, const Tensor *) \
    F(const char *, get_name, const Tensor *) \
    F(void *, get_data, const Tensor *) \
    F(Context *, init, ContextOptions) \
    F(void, free, Context *) \
    F(Tensor *, new_tensor_3d, Context *, int, int64_t, int64_t, int64_t) \
    F(Tensor *, view_1d, Context *, Tensor *, int64_t, size_t) \
    F(Tensor *, mul_mat, Context *, Tensor *, Tensor *) \
    F(Tensor *, mul_mat_id, Context *, Tensor *, Tensor *, Tensor *) \
    F(Tensor *, flash_attn_ext, Context *, Tensor *, Tensor *, Tensor *, Tensor *, float, float, float) \
    F(Tensor *, map_custom1, Context *, Tensor *, CustomKernel, int, void *) \
    F(Graph *, new_graph_custom, Context *, size_t, bool) \
    F(void, build_forward_expand, Graph *, Tensor *) \
    F(void, threadpool_params_init, void *, int) \
    F(ThreadPool *, threadpool_new, void *) \
    F(void, threadpool_free, ThreadPool *) \
    F(void, barrier, ThreadPool *) \
    F(bool, cpu_extra_work_size, int, const Tensor *, size_t *) \
    F(bool, cpu_extra_compute_forward, const Worker *, Tensor *) \
    F(Registration *, backend_cpu_reg, void) \
    F(Backend *, backend_cpu_init, void) \
    F(void, backend_cpu_set_n_threads, Backend *, int) \
    F(void, backend_cpu_set_threadpool, Backend *, ThreadPool *) \
    F(BufferType *, backend_cpu_buffer_type, void) \
    F(Buffer *, backend_cpu_buffer_from_ptr, void *, size_t) \
    F(int, backend_graph_compute, Backend *, Graph *) \
    F(int, backend_graph_compute_async, Backend *, Graph *) \
    F(void, backend_free, Backend *) \
    F(const char *, backend_reg_name, Registration *) \
    F(size_t, backend_reg_dev_count, Registration *) \
    F(Device *, backend_reg_dev_get, Registration *, size_t) \
    F(Function, backend_reg_get_proc_address, Registration *, const char *) \
    F(const char *, backend_dev_name, Device *) \
    F(int, backend_dev_type, Device *) \
    F(Backend *, backend_dev_init, Device *, const char *) \
    F(bool, backend_dev_supports_op, Device *, const Tensor *) \
    F(const char *, backend_buft_name, BufferType *) \
    F(Buffer *, backend_buft_alloc_buffer, BufferType *, size_t) \
    F(size_t, backend_buft_get_alignment, BufferType *) \
    F(Device *, backend_buft_get_device, BufferType *) \
    F(Buffer *, backend_alloc_ctx_tensors_from_buft, Context *, BufferType *) \
    F(void, backend_buffer_free, Buffer *) \
    F(void *, backend_buffer_get_base, Buffer *) \
    F(size_t, backend_buffer_get_size, Buffer *) \
    F(BufferType *, backend_buffer_get_type, Buffer *) \
    F(int, backend_buffer_get_usage, Buffer *) \
    F(bool, backend_buffer_is_host, Buffer *) \
    F(int, backend_buffer_init_tensor, Buffer *, Tensor *) \
    F(void, backend_buffer_clear, Buffer *, uint8_t) \
    F(int, backend_tensor_alloc, Buffer *, Tensor *, void *) \
    F(void, backend_tensor_memset, Tensor *, uint8_t, size_t, size_t) \
    F(void, backend_tensor_set, Tensor *, const void *, size_t, size_t) \
    F(void, backend_tensor_get, const Tensor *, void *, size_t, size_t)
// clang-format on

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
    GGML_FUNCTIONS(DECLARE)
#undef DECLARE
} Functions;

typedef struct {
    Registration *registration;
    Device *device;
    ExtraTypes *extra_types;
    bool (*is_numa)(void);
    struct {
        int none, view, reshape, permute, transpose;
        int get_rows, mul, mul_mat, mul_mat_id, soft_max, flash_attn_ext;
    } op;
    struct {
        int f32, f16, bf16, i32, q8_0, q4_0;
    } type;
    Layout layout;
    int init_backend_slot, graph_compute_slot; /* of a device, and of a backend */
    size_t packing_threads;
    bool is_limited; /* by ulimit -d or -v */
} Host;

/* Written while the plug-in joins, and constant from then on. */
extern Functions ggml;
extern Host host;

/* Fills those in from the CPU backend's library, but for the layout and the threads. Returns the
 * name of something that it lacks, or NULL. */
const char *bind_host(void *library);

/* A function that the CPU backend offers by name, or NULL. */
Function offered_by_host(const char *name);

/* Runs a node and those that it needs on the host's threads. The pool is optional. */
bool run_on_host(Context *context, Tensor *node, int threads, ThreadPool *pool);

static inline BufferType *type_of_buffer(const Buffer *buffer) {
    return words_of(buffer)[host.layout.outline.buffer_methods].pointer;
}

static inline Function method_of(const Buffer *buffer, int method) {
    return words_of(buffer)[host.layout.buffer_slots[method]].function;
}

static inline void *context_of_buffer(const Buffer *buffer) {
    return words_of(buffer)[host.layout.outline.buffer_methods + CONTEXT_WORD].pointer;
}

#endif
