/* All that the plug-in knows of how ggml lays things out in memory, on 64-bit Linux.
 *
 * ggml promises none of it, and no version number tells it: forks change it and keep the number. So
 * identify.c measures every fact on this page in the running host, before anything relies on it. */
#ifndef LOWGEMM_LLAMA_LAYOUTS_H
#define LOWGEMM_LLAMA_LAYOUTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* ---- The same in every host that we serve ---- */

typedef struct Buffer Buffer;         /* ggml_backend_buffer */
typedef struct BufferType BufferType; /* ggml_backend_buffer_type */
typedef struct Device Device;
typedef struct ThreadPool ThreadPool;

typedef void (*Function)(void);

typedef union {
    void *pointer;
    Function function;
    size_t number;
} Word;

enum { AXES = 4, SOURCES = 10, PARAMETERS = 16 };

/* ggml_tensor. The numbers of its types and operations differ among hosts; see host.h. */
typedef struct Tensor {
    int32_t type;
    Buffer *buffer;
    int64_t ne[AXES]; /* the shape, innermost axis first */
    size_t nb[AXES];  /* the strides in bytes */
    int32_t op;
    int32_t op_params[PARAMETERS];
    int32_t flags;
    struct Tensor *src[SOURCES];
    struct Tensor *view_src;
    size_t view_offs;
    void *data;
    char name[64];
    void *extra;
    char padding[8];
} Tensor;

enum { TENSOR_OVERHEAD = 32 + sizeof(Tensor) }; /* with its header in a context */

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

/* The start of ggml_compute_params, which each of the host's threads gives to a kernel. */
typedef struct {
    int thread, threads;
    size_t work_bytes;
    void *work;
    ThreadPool *pool;
} Worker;

/* The start of ggml_type_traits. */
typedef struct {
    const char *name;
    int64_t block_size, interleave;
    size_t block_bytes;
    bool is_quantized;
    void (*to_float)(const void *blocks, float *values, int64_t count);
} TypeTraits;

/* ggml_backend_reg. Its further methods are optional, or are only asked about devices. */
typedef struct Registration {
    int api_version;
    const char *(*name)(struct Registration *);
    size_t (*device_count)(struct Registration *);
    Word rest[14];
} Registration;

/* ggml_backend_dev_type. Integrated GPUs have had their number since version 2 of the API. */
static inline bool is_gpu_kind(int kind, int api_version) {
    return kind == 1 || (kind == 2 && api_version >= 2);
}

/* The C++ classes ggml::cpu::tensor_traits and ggml::cpu::extra_buffer_type. An object starts with
 * a pointer to its virtual functions, of which the destructor is two. The host deletes neither. */
typedef struct Kernel {
    const struct KernelMethods *methods;
} Kernel;

typedef struct KernelMethods {
    Function destructors[2];
    bool (*work_size)(const Kernel *, int threads, const Tensor *op, size_t *bytes);
    bool (*compute_forward)(const Kernel *, const Worker *, Tensor *op);
} KernelMethods;

typedef struct Extension {
    const struct ExtensionMethods *methods;
} Extension;

typedef struct ExtensionMethods {
    Function destructors[2];
    bool (*supports_op)(const Extension *, Device *, const Tensor *op);
    const Kernel *(*get_tensor_traits)(const Extension *, const Tensor *op);
} ExtensionMethods;

/* The host's own tables, whose sizes tell whether a class has gained a function. */
#define KERNEL_TABLE_SYMBOL "_ZTVN4ggml3cpu13tensor_traitsE"
#define EXTENSION_TABLE_SYMBOL "_ZTVN4ggml3cpu17extra_buffer_typeE"
enum { TABLE_HEADER_BYTES = 2 * sizeof(Word) };

/* The std::vector of the CPU backend's extra buffer types, in libstdc++ and libc++ alike. Its
 * destructor ends in free(). */
typedef struct {
    BufferType **begin, **end, **limit;
} ExtraTypes;

/* The function that returns that vector, since August 2025 and before. */
#define EXTRA_TYPES_SYMBOL "_Z39ggml_backend_cpu_get_extra_buffer_typesv"
#define OLD_EXTRA_TYPES_SYMBOL "_Z39ggml_backend_cpu_get_extra_buffers_typev"

/* ---- Different from host to host ----
 *
 *   buffer type:  | methods ... | device | context | perhaps more, which may be zero |
 *   buffer:       | methods ... | type   | context | size | usage | perhaps more     |
 *
 * An extra buffer type's context is an Extension. The methods that we do not name are optional. */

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

/* The layouts of hosts that have run real models. To add one, see docs/llama-cpp-plugin.md. */
static const Layout KNOWN_LAYOUTS[] = {
    {{1, 6, 9}, {0, 1, 2}, {0, 1, 2, 3, 4, 5, 7}},  /* llama.cpp 5649, 6191 */
    {{1, 7, 9}, {0, 1, 2}, {0, 1, 2, 3, 4, 5, 7}},  /* Ollama 0.12 */
    {{2, 6, 9}, {0, 1, 2}, {0, 1, 2, 3, 4, 5, 7}},  /* llama.cpp 7700, 8646; whisper.cpp 1.8 */
    {{2, 7, 9}, {0, 1, 2}, {0, 1, 2, 3, 4, 5, 7}},  /* Ollama 0.17, 0.24 */
    {{2, 6, 11}, {0, 1, 2}, {0, 1, 2, 3, 4, 5, 9}}, /* llama.cpp 9222 */
    {{3, 8, 14}, {0, 1, 3}, {0, 1, 2, 3, 4, 5, 9}}, /* ggml 1.0 */
};

static inline Word *words_of(const void *object) {
    return (Word *)object;
}

#endif
