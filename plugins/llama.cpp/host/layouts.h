/* All that the plug-in knows of how ggml lays things out in memory, on 64-bit systems.
 *
 * ggml promises none of it, and no version number tells it: forks change it and keep the number. So
 * join/ measures the structures in the running host, and has both sides run small nodes, before
 * anything relies on them. */
#ifndef LOWGEMM_LLAMA_LAYOUTS_H
#define LOWGEMM_LLAMA_LAYOUTS_H

#include "os/basics.h"

/* ---- The same in every host that we serve ---- */

typedef struct ggml_backend ggml_backend;
typedef struct ggml_backend_buffer ggml_backend_buffer;
typedef struct ggml_backend_buffer_type ggml_backend_buffer_type;
typedef struct ggml_backend_device ggml_backend_device;
typedef struct ggml_context ggml_context;
typedef struct ggml_threadpool ggml_threadpool;

enum { GGML_MAX_DIMS = 4, GGML_MAX_SRC = 10, PARAMETERS = 16 };

/* The numbers of its types and operations differ among hosts; see host.h. */
typedef struct ggml_tensor {
    int32_t type;
    ggml_backend_buffer *buffer;
    int64_t ne[GGML_MAX_DIMS]; /* the shape, innermost axis first */
    size_t nb[GGML_MAX_DIMS];  /* the strides in bytes */
    int32_t op;
    int32_t op_params[PARAMETERS];
    int32_t flags;
    struct ggml_tensor *src[GGML_MAX_SRC];
    struct ggml_tensor *view_src;
    size_t view_offs;
    void *data;
    char name[64];
    void *extra;
    char padding[8];
} ggml_tensor;

enum { TENSOR_OVERHEAD = 32 + sizeof(ggml_tensor) }; /* with its header in a context */

/* FLASH_ATTN_EXT's sources and parameters. Older hosts have the first few of each. */
enum { FLASH_Q, FLASH_K, FLASH_V, FLASH_MASK, FLASH_SINKS, FLASH_CELLS, FLASH_SOURCES };
enum {
    FLASH_SCALE,
    FLASH_MAX_BIAS,
    FLASH_SOFTCAP,
    FLASH_PRECISION,
    FLASH_MOST_KEYS,
    FLASH_PARAMETERS
};

/* A product's parameters. A hint marks its matrix as a rotation, and so no part of the model. */
enum { PRODUCT_SUMS = 0, PRODUCT_HINT = 1, PRODUCT_INPUT = 3 };

/* ggml_prec: the coarsest form that a product's sums or input may take. 1 is older hosts' fp32. */
enum { OLD_F32 = 1, AT_F32 = 10, AT_BF16 = 15, AT_F16 = 20, AT_Q8 = 30, AT_Q4 = 40 };

/* GLU's parameters. Only gpt-oss's form has the last two. */
enum { GLU_KIND, GLU_SWAPPED, GLU_ALPHA, GLU_LIMIT, GLU_PARAMETERS };

/* Its start. Hosts differ in what follows. */
typedef struct {
    int size, n_nodes, n_leafs;
    ggml_tensor **nodes;
} ggml_cgraph;

/* Room for a copy of any host's. */
typedef union {
    ggml_cgraph graph;
    Word words[32];
} WholeGraph;

/* Its start. */
typedef struct {
    const char *name;
    int64_t block_size, interleave;
    size_t block_bytes;
    bool is_quantized;
    void (*to_float)(const void *blocks, float *values, int64_t count);
} ggml_type_traits;

/* Its further methods are optional, or are only asked about devices. */
typedef struct ggml_backend_reg {
    int api_version;
    const char *(*name)(struct ggml_backend_reg *);
    size_t (*device_count)(struct ggml_backend_reg *);
    Word rest[14];
} ggml_backend_reg;

/* ggml_backend_dev_type. Integrated GPUs have had their number since version 2 of the API. */
static inline bool is_gpu_kind(int kind, int api_version) {
    return kind == 1 || (kind == 2 && api_version >= 2);
}

/* ---- Different from host to host ----
 *
 *   buffer type:  | methods ... | device | context | perhaps more, which may be zero |
 *   buffer:       | methods ... | type   | context | size | usage | perhaps more     |
 *   backend:      | guid | methods ... | device | context |
 *
 * The methods that we do not name are optional. The CPU backend's context starts with its count of
 * threads. */

enum { MOST_METHODS = 24, TYPE_WORDS = 2 * MOST_METHODS };
enum { CONTEXT_WORD = 1, SIZE_WORD, USAGE_WORD }; /* counted from the end of the methods */

enum { TYPE_NAME, TYPE_ALLOCATE, TYPE_ALIGNMENT, TYPE_METHODS };
enum {
    BUFFER_FREE,
    BUFFER_BASE,
    BUFFER_INIT_TENSOR,
    BUFFER_MEMSET,
    BUFFER_SET,
    BUFFER_GET,
    BUFFER_CLEAR,
    BUFFER_METHODS
};

enum { DEVICE_INIT_BACKEND, DEVICE_SUPPORTS_OP, DEVICE_SUPPORTS_BUFT, DEVICE_METHODS };
enum {
    BACKEND_FREE,
    BACKEND_GRAPH_COMPUTE,
    BACKEND_PLAN_CREATE,
    BACKEND_PLAN_COMPUTE,
    BACKEND_PLAN_FREE,
    BACKEND_METHODS
};

/* What can be read from the host without having it call anything. */
typedef struct {
    int api_version;
    int type_methods, buffer_methods; /* how many there are */
} Outline;

typedef struct {
    Outline outline;
    int type_slots[TYPE_METHODS];
    int buffer_slots[BUFFER_METHODS];
} Layout;

/* Of hosts that have run real models. To add one, see docs/internals/llama-cpp-plugin.md. */
static const Layout KNOWN_LAYOUTS[] = {
    {{1, 6, 9}, {0, 1, 2}, {0, 1, 2, 3, 4, 5, 7}},  /* llama.cpp 5649, 6191 */
    {{1, 7, 9}, {0, 1, 2}, {0, 1, 2, 3, 4, 5, 7}},  /* Ollama 0.12 */
    {{2, 6, 9}, {0, 1, 2}, {0, 1, 2, 3, 4, 5, 7}},  /* llama.cpp 7700, 8646; whisper.cpp 1.8 */
    {{2, 7, 9}, {0, 1, 2}, {0, 1, 2, 3, 4, 5, 7}},  /* Ollama 0.17, 0.24 */
    {{2, 6, 11}, {0, 1, 2}, {0, 1, 2, 3, 4, 5, 9}}, /* llama.cpp 9222 */
    {{3, 8, 11}, {0, 1, 3}, {0, 1, 2, 3, 4, 5, 9}}, /* llama.cpp 11739 */
    {{3, 8, 14}, {0, 1, 3}, {0, 1, 2, 3, 4, 5, 9}}, /* ggml 1.0 */
};

static inline Word *words_of(const void *object) {
    return (Word *)object;
}

#endif
