/* The ggml that shares our process. Its functions, operations and types are all found by name, so
 * the plug-in has no link-time tie to it. */
#ifndef LOWGEMM_LLAMA_HOST_H
#define LOWGEMM_LLAMA_HOST_H

#include "host/layouts.h"
#include "os/messages.h"

/* From ggml's public interface. */
typedef struct {
    size_t mem_size;
    void *mem_buffer;
    bool no_alloc;
} ggml_init_params;

typedef struct {
    const char *name, *value;
} ggml_backend_feature;

typedef void (*ggml_custom1_op_t)(ggml_tensor *, const ggml_tensor *, int thread, int threads,
                                  void *argument);

enum {
    GGML_STATUS_SUCCESS = 0,
    GGML_STATUS_ALLOC_FAILED = -2,
    USAGE_WEIGHTS = 1,
    USAGE_COMPUTE = 2
};
enum { GGML_N_TASKS_MAX = -1, GGML_MAX_N_THREADS = 512 };

/* The result, the name without "ggml_", and the parameters. */
// clang-format off
#define GGML_FUNCTIONS(F) \
    F(const char *, op_name, int) \
    F(const char *, op_desc, const ggml_tensor *) \
    F(const char *, type_name, int) \
    F(size_t, type_size, int) \
    F(int64_t, blck_size, int) \
    F(size_t, row_size, int, int64_t) \
    F(const ggml_type_traits *, get_type_traits, int) \
    F(size_t, quantize_chunk, int, const float *, void *, int64_t, int64_t, int64_t, const float *) \
    F(void, log_internal, int, const char *, ...) \
    F(size_t, tensor_overhead, void) \
    F(size_t, nbytes, const ggml_tensor *) \
    F(bool, is_contiguous, const ggml_tensor *) \
    F(const char *, get_name, const ggml_tensor *) \
    F(void *, get_data, const ggml_tensor *) \
    F(ggml_context *, init, ggml_init_params) \
    F(void, free, ggml_context *) \
    F(ggml_tensor *, new_tensor_3d, ggml_context *, int, int64_t, int64_t, int64_t) \
    F(ggml_tensor *, new_tensor_4d, ggml_context *, int, int64_t, int64_t, int64_t, int64_t) \
    F(size_t, used_mem, const ggml_context *) \
    F(ggml_tensor *, view_1d, ggml_context *, ggml_tensor *, int64_t, size_t) \
    F(ggml_tensor *, add, ggml_context *, ggml_tensor *, ggml_tensor *) \
    F(ggml_tensor *, mul_mat, ggml_context *, ggml_tensor *, ggml_tensor *) \
    F(ggml_tensor *, mul_mat_id, ggml_context *, ggml_tensor *, ggml_tensor *, ggml_tensor *) \
    F(ggml_tensor *, flash_attn_ext, ggml_context *, ggml_tensor *, ggml_tensor *, ggml_tensor *, ggml_tensor *, float, float, float) \
    F(ggml_tensor *, map_custom1, ggml_context *, ggml_tensor *, ggml_custom1_op_t, int, void *) \
    F(ggml_cgraph *, new_graph_custom, ggml_context *, size_t, bool) \
    F(void, build_forward_expand, ggml_cgraph *, ggml_tensor *) \
    F(ggml_tensor **, graph_nodes, ggml_cgraph *) \
    F(void, threadpool_params_init, void *, int) \
    F(ggml_threadpool *, threadpool_new, void *) \
    F(void, threadpool_free, ggml_threadpool *) \
    F(ggml_backend_reg *, backend_cpu_reg, void) \
    F(ggml_backend *, backend_cpu_init, void) \
    F(void, backend_cpu_set_n_threads, ggml_backend *, int) \
    F(void, backend_cpu_set_threadpool, ggml_backend *, ggml_threadpool *) \
    F(ggml_backend_buffer_type *, backend_cpu_buffer_type, void) \
    F(ggml_backend_buffer *, backend_cpu_buffer_from_ptr, void *, size_t) \
    F(int, backend_graph_compute, ggml_backend *, ggml_cgraph *) \
    F(int, backend_graph_compute_async, ggml_backend *, ggml_cgraph *) \
    F(void *, backend_graph_plan_create, ggml_backend *, ggml_cgraph *) \
    F(int, backend_graph_plan_compute, ggml_backend *, void *) \
    F(void, backend_graph_plan_free, ggml_backend *, void *) \
    F(ggml_backend_device *, backend_get_device, ggml_backend *) \
    F(void, backend_free, ggml_backend *) \
    F(const char *, backend_reg_name, ggml_backend_reg *) \
    F(size_t, backend_reg_dev_count, ggml_backend_reg *) \
    F(ggml_backend_device *, backend_reg_dev_get, ggml_backend_reg *, size_t) \
    F(Function, backend_reg_get_proc_address, ggml_backend_reg *, const char *) \
    F(const char *, backend_dev_name, ggml_backend_device *) \
    F(int, backend_dev_type, ggml_backend_device *) \
    F(ggml_backend *, backend_dev_init, ggml_backend_device *, const char *) \
    F(bool, backend_dev_supports_op, ggml_backend_device *, const ggml_tensor *) \
    F(bool, backend_dev_supports_buft, ggml_backend_device *, ggml_backend_buffer_type *) \
    F(const char *, backend_buft_name, ggml_backend_buffer_type *) \
    F(ggml_backend_buffer *, backend_buft_alloc_buffer, ggml_backend_buffer_type *, size_t) \
    F(size_t, backend_buft_get_alignment, ggml_backend_buffer_type *) \
    F(ggml_backend_device *, backend_buft_get_device, ggml_backend_buffer_type *) \
    F(ggml_backend_buffer *, backend_alloc_ctx_tensors_from_buft, ggml_context *, ggml_backend_buffer_type *) \
    F(void, backend_buffer_free, ggml_backend_buffer *) \
    F(void *, backend_buffer_get_base, ggml_backend_buffer *) \
    F(size_t, backend_buffer_get_size, ggml_backend_buffer *) \
    F(ggml_backend_buffer_type *, backend_buffer_get_type, ggml_backend_buffer *) \
    F(int, backend_buffer_get_usage, ggml_backend_buffer *) \
    F(bool, backend_buffer_is_host, ggml_backend_buffer *) \
    F(int, backend_buffer_init_tensor, ggml_backend_buffer *, ggml_tensor *) \
    F(void, backend_buffer_clear, ggml_backend_buffer *, uint8_t) \
    F(int, backend_tensor_alloc, ggml_backend_buffer *, ggml_tensor *, void *) \
    F(void, backend_tensor_memset, ggml_tensor *, uint8_t, size_t, size_t) \
    F(void, backend_tensor_set, ggml_tensor *, const void *, size_t, size_t) \
    F(void, backend_tensor_get, const ggml_tensor *, void *, size_t, size_t)

/* Older hosts lack these, and have NULL. */
#define NEWER_GGML_FUNCTIONS(F) \
    F(ggml_tensor *, swiglu_oai, ggml_context *, ggml_tensor *, ggml_tensor *, float, float) \
    F(void, cpu_fp32_to_fp16, const float *, uint16_t *, int64_t) \
    F(bool, can_fuse_subgraph_ext, const ggml_cgraph *, const int *, int, const int *, const int *, int)
// clang-format on

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
    GGML_FUNCTIONS(DECLARE)
    NEWER_GGML_FUNCTIONS(DECLARE)
#undef DECLARE
} Functions;

typedef struct {
    enum { OTHER_HOST, RPC_WORKER, OLLAMA } kind;
    ggml_backend_reg *registration;
    ggml_backend_device *device;
    bool (*is_numa)(void);
    struct {
        int none, view, reshape, permute, transpose;
        int get_rows, mul_mat, mul_mat_id, soft_max, flash_attn_ext;
    } op;
    struct {
        int f32, f16, bf16, i32, q8_0;
    } type;

    /* What join/identify.c measures. */
    Layout layout;
    int device_slots[DEVICE_METHODS], backend_slots[BACKEND_METHODS], proc_address_slot;
    int backend_context_slot;
    int32_t compute_flag; /* without which a node is skipped; 0 in older hosts */
    size_t graph_words;
    bool is_graphs_own[COUNT(((WholeGraph *)0)->words)]; /* false for an identifier, say */

    size_t packing_threads;
    bool is_limited; /* by ulimit -d or -v */
} Host;

/* Written while the plug-in joins, and constant from then on. */
extern Functions ggml;
extern Host host;

/* Fills those in from the CPU backend's library, up to the layout. Returns the
 * name of something that it lacks, or NULL. */
const char *bind_host(void *library);

/* A function that the CPU backend offers by name, or NULL. */
Function offered_by_host(const char *name);

/* A detail, for the host's log. */
PRINTS(1) void note(const char *format, ...);

/* A node whose kernel is ours, for up to `threads` or GGML_N_TASKS_MAX. It belongs to no context
 * and reads nothing, so it may be copied. */
ggml_tensor custom_node(ggml_custom1_op_t kernel, int threads, void *argument);

/* A graph of these nodes. It shares the original's counts of uses, which the host's kernels need to
 * join nodes. */
WholeGraph graph_like(const ggml_cgraph *original, ggml_tensor **nodes, size_t count);

/* Runs one node, on so many of the host's threads, which it starts and places. */
bool run_on_host(ggml_tensor *node, size_t threads);

static inline int threads_of(const ggml_backend *backend) {
    return *(const int *)words_of(backend)[host.backend_context_slot].pointer;
}

#endif
