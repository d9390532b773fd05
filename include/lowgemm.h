/* lowgemm: Y[M,N] = clamp(X[M,K] * W^T + bias), where W[N,K] has 1 to 8 bits a weight or is
 * float; routed experts of such weights; attention over a cache; and recurrent layers.
 *
 * - A call that fails returns a status, leaves its outputs untouched and sets lowgemm_last_error().
 * - In a struct, set `struct_size` to its sizeof and zero what you don't use: zero is the default.
 *   Later versions only add fields at the end. Those that a smaller struct lacks read as zero and
 *   are not written. Setting one that the library lacks is UNSUPPORTED.
 * - Strides count elements unless their name says bytes, and 0 means dense.
 * - Weight sources, tensors and scratch need no alignment; other buffers need their element's.
 * - Every function may be called from any number of threads at once, on stacks of 64 KiB. */
#ifndef LOWGEMM_H
#define LOWGEMM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(LOWGEMM_EXPORTS)
#define LOWGEMM_API __declspec(dllexport)
#elif defined(LOWGEMM_EXPORTS)
#define LOWGEMM_API __attribute__((visibility("default")))
#else
#define LOWGEMM_API
#endif

#define LOWGEMM_VERSION "0.1.0"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum lowgemm_status {
    LOWGEMM_OK = 0,
    LOWGEMM_INVALID = 1,     /* a malformed argument or environment variable */
    LOWGEMM_UNSUPPORTED = 2, /* a sound request that this version cannot serve */
    LOWGEMM_NO_MEMORY = 3,
    LOWGEMM_STOPPED = 4 /* by an executor's should_stop; the outputs are partly written */
} lowgemm_status;

typedef enum lowgemm_type {
    LOWGEMM_F32 = 0,
    LOWGEMM_F16 = 1,
    LOWGEMM_BF16 = 2,
    LOWGEMM_I8 = 3,     /* input rows that are already quantized */
    LOWGEMM_PACKED = 4, /* zero points that are bit-packed like the codes */
    LOWGEMM_Q8_0 = 5,   /* attention's caches, in ggml's blocks of 32 */
    LOWGEMM_Q4_0 = 6,
    LOWGEMM_Q4_1 = 7,
    LOWGEMM_Q5_0 = 8,
    LOWGEMM_Q5_1 = 9,
    LOWGEMM_IQ4_NL = 10,
    LOWGEMM_F8_E4M3 = 11 /* a cache of OCP's fp8, which has NaN and no infinity */
} lowgemm_type;

/* What happens to the activations. docs/accuracy.md tells which to choose. Float weights take FP32,
 * or the default of 0, which beside BF16 weights rounds to bf16 and beside the others is FP32. */
typedef enum lowgemm_compute {
    LOWGEMM_COMPUTE_INT8 = 0,     /* symmetric int8, one scale a block */
    LOWGEMM_COMPUTE_INT8_ROW = 1, /* asymmetric int8, one scale and zero point a row */
    LOWGEMM_COMPUTE_LUT = 2,      /* int8 tables; 2-bit weights in blocks of 32 and up */
    LOWGEMM_COMPUTE_INT16 = 3,    /* two int8 terms */
    LOWGEMM_COMPUTE_FP32 = 4      /* unchanged */
} lowgemm_compute;

/* ---- The library and the machine ---- */

LOWGEMM_API const char *lowgemm_version(void);

/* Why this thread's latest failing call failed. Valid until its next failure. */
LOWGEMM_API const char *lowgemm_last_error(void);

/* The kernel tier in use, such as "avx2": the best that the CPU runs and LOWGEMM_ISA allows. */
LOWGEMM_API lowgemm_status lowgemm_isa(const char **name);

/* LOWGEMM_THREADS, or else the first count in OMP_NUM_THREADS, or else the physical cores that the
 * cgroup quota and the affinity mask (OpenMP's places, if it binds its threads) allow. It is fixed
 * at first use. */
LOWGEMM_API lowgemm_status lowgemm_default_threads(size_t *threads);

/* The same without OMP_NUM_THREADS, for a host's pool of unknown size. It counts at each call. */
LOWGEMM_API lowgemm_status lowgemm_pool_threads(size_t *threads);

/* What the process's control groups still let it take, or SIZE_MAX. Cached files count as free. */
LOWGEMM_API size_t lowgemm_group_memory(void);

/* Widens `count` numbers of F32, F16 or BF16, such as a bias. */
LOWGEMM_API lowgemm_status lowgemm_to_floats(lowgemm_type type, const void *data, size_t count,
                                             float *values);

/* ---- Executors ---- */

typedef void lowgemm_task(void *argument, size_t index);

/* The threads of a call that ends in `_on`. Any executor gives the same bits. */
typedef struct lowgemm_executor {
    size_t struct_size;
    size_t threads; /* up to 1024; default 1 */
    /* Needed for more than one. Calls task(argument, index) once for each index in [0, count), in
     * any order or at once, and returns when all have. Tasks never wait for each other. */
    void (*parallel_for)(void *context, size_t count, lowgemm_task *task, void *argument);
    /* Optional. A long call asks on its caller's thread, as often as that thread comes to a new
     * part of the work. Once this is true, the call frees what it took and returns STOPPED. */
    bool (*should_stop)(void *context);
    void *context;
} lowgemm_executor;

/* Fills in the default executor, which calls with a `threads` argument use: at most so many of
 * OpenMP's threads, and no more than the process has CPUs. 0 means lowgemm_default_threads(). Its
 * `context` is yours to set. A program that uses no such call need not link OpenMP. */
LOWGEMM_API lowgemm_status lowgemm_openmp(size_t threads, lowgemm_executor *executor);

/* ---- Weights ---- */

/* Packed and immutable. They keep no pointer into their source, unless they borrow it. Packing
 * starts no threads but an executor's. */
typedef struct lowgemm_weights lowgemm_weights;

/* The tensors of ONNX Runtime's MatMulNBits, with blocks = ceil(k / block_size).
 * A weight is (code - zero point) * scale, and the default zero point is 2^(bits - 1).
 * Byte lengths must be exact, here and wherever no comment says "at least". */
typedef struct lowgemm_nbits {
    size_t struct_size;
    size_t n, k;
    size_t bits;       /* 2, 4 or 8; default 4 */
    size_t block_size; /* 16, 32, 64, 128 or 256; default 32 */
    const void *codes; /* [n][blocks][block_size * bits / 8], lowest k in the lowest bits */
    size_t codes_bytes;
    const void *scales; /* [n][blocks] */
    size_t scales_bytes;
    const void *zero_points; /* optional; floats [n][blocks], or packed with whole bytes a row */
    size_t zero_points_bytes;
    const void *g_idx; /* optional; int32 [k], the block of each k; blocks keep their sizes */
    size_t g_idx_bytes;
    lowgemm_type scale_type;      /* F32, F16 or BF16 */
    lowgemm_type zero_point_type; /* F32, F16, BF16 or PACKED; unused without zero points */
} lowgemm_nbits;

/* XNNPACK's qb4w, qc4w and qc8w. */
typedef struct lowgemm_xnnpack {
    size_t struct_size;
    size_t n, k;
    size_t bits;       /* 4 or 8; default 4 */
    size_t block_size; /* a multiple of 32 that divides k; 0 or k for one scale a channel */
    size_t zero_point; /* 0 for two's complement codes; 8 (128 at 8 bits) for unsigned ones */
    const void *codes; /* [n][ceil(k * bits / 8)], even k in the low nibble */
    size_t codes_bytes;
    const void *scales; /* [n][k / block_size], or [n] */
    size_t scales_bytes;
    lowgemm_type scale_type; /* F32, F16 or BF16 */
} lowgemm_xnnpack;

/* A float matrix. To quantize it, it must be finite, and this also tells the MatMulNBits form. */
typedef struct lowgemm_matrix {
    size_t struct_size;
    size_t n, k;
    size_t bits;       /* 2, 4 or 8; default 4 */
    size_t block_size; /* 16, 32, 64, 128 or 256; default 32 */
    const void *data;  /* [n][k] */
    size_t data_bytes; /* at least up to the end of the last row */
    size_t stride;
    lowgemm_type type; /* F32, F16 or BF16 */
    bool asymmetric;   /* give each block a zero point: an integer, or with `importance` an F16 */
    /* Optional; [k], by which each input's squared errors count, such as its mean square. */
    const float *importance;
} lowgemm_matrix;

LOWGEMM_API lowgemm_status lowgemm_from_nbits(const lowgemm_nbits *source,
                                              lowgemm_weights **weights);
LOWGEMM_API lowgemm_status lowgemm_from_xnnpack(const lowgemm_xnnpack *source,
                                                lowgemm_weights **weights);
LOWGEMM_API lowgemm_status lowgemm_quantize(const lowgemm_matrix *source,
                                            lowgemm_weights **weights);

/* Weights that multiply by the floats themselves, where they lie. Nothing is read or copied now.
 * The memory must outlive the weights, and may change between calls. */
LOWGEMM_API lowgemm_status lowgemm_borrow(const lowgemm_matrix *source, lowgemm_weights **weights);

/* `type` is a GGUF type name in any letter case, such as "Q4_K"; `data` is n rows of its blocks. */
LOWGEMM_API lowgemm_status lowgemm_from_ggml(const char *type, const void *data, size_t data_bytes,
                                             size_t n, size_t k, lowgemm_weights **weights);

/* The supported GGUF type names by index, then NULL. */
LOWGEMM_API const char *lowgemm_ggml_type(size_t index);

/* The arguments of lowgemm_from_ggml(). */
typedef struct lowgemm_ggml {
    size_t struct_size;
    size_t n, k;
    const char *type;
    const void *data;
    size_t data_bytes;
} lowgemm_ggml;

/* A matrix in any layout: element [i][j] is number i * n_stride + j * k_stride of `data`. Here a
 * stride of 0 repeats. Integers of 2 or 4 bits share bytes, lowest first. This will not grow. */
typedef struct lowgemm_strided {
    const void *data;
    size_t bytes; /* at least */
    size_t n_stride, k_stride;
} lowgemm_strided;

/* Integers in groups along k, read where they lie. A weight is (code - zero point) * scale. */
typedef struct lowgemm_groups {
    size_t struct_size;
    size_t n, k;
    size_t bits;                 /* 2, 4 or 8; default 4 */
    size_t group_size;           /* default k; a multiple of block_size unless it covers k */
    size_t block_size;           /* of the activations: 16, 32, 64, 128 or 256; default 32 */
    lowgemm_strided codes;       /* [n][k] */
    lowgemm_strided scales;      /* [n][groups] */
    lowgemm_strided zero_points; /* optional; [n][groups]; default the middle of the codes' range */
    lowgemm_type scale_type;     /* F32, F16 or BF16 */
    lowgemm_type zero_point_type; /* PACKED like the codes, or with unsigned ones a float */
    bool is_signed;               /* two's complement */
} lowgemm_groups;

/* Any source: set exactly one. */
typedef struct lowgemm_source {
    size_t struct_size;
    const lowgemm_nbits *nbits;
    const lowgemm_xnnpack *xnnpack;
    const lowgemm_matrix *matrix;
    const lowgemm_ggml *ggml;
    const lowgemm_groups *groups;
} lowgemm_source;

/* Like lowgemm_from_nbits() and its kin. */
LOWGEMM_API lowgemm_status lowgemm_pack_on(const lowgemm_source *source,
                                           const lowgemm_executor *executor,
                                           lowgemm_weights **weights);

/* Packing into the caller's memory, on the caller's threads.
 *
 *   1. lowgemm_packed_bytes() gives the size. It reads no tensor and needs none: it only sees
 *      whether `zero_points` and `g_idx`, or their lengths, are set.
 *   2. lowgemm_pack() for every part in [0, parts), in any order and on any threads. A part is a
 *      run of rows that starts no lower than n * part / parts, and any count of parts gives the
 *      same bytes. The memory needs at least that size and a float's alignment, though 64 bytes
 *      are faster, and must not overlap the source.
 *   3. Once all of those have returned, lowgemm_adopt() gives weights that read the memory in
 *      place. It must outlive them, and lowgemm_free() leaves it alone.
 *
 * The bytes hold no pointers, so they may be copied or mapped before they are adopted. Their layout
 * is private: those of another version of it are UNSUPPORTED. */
LOWGEMM_API lowgemm_status lowgemm_packed_bytes(const lowgemm_source *source, size_t *bytes);
LOWGEMM_API lowgemm_status lowgemm_pack(const lowgemm_source *source, void *memory,
                                        size_t memory_bytes, size_t part, size_t parts);
LOWGEMM_API lowgemm_status lowgemm_adopt(const void *memory, size_t memory_bytes,
                                         lowgemm_weights **weights);

/* Accepts NULL. */
LOWGEMM_API void lowgemm_free(lowgemm_weights *weights);

typedef struct lowgemm_info {
    size_t struct_size; /* set by the caller */
    size_t n, k;
    size_t bits;           /* of one code or float; for IQ1 to IQ3, the number in the name */
    size_t block_size;     /* the activation block of the int8 and int16 modes */
    size_t bytes;          /* the packed size, or that of the borrowed floats */
    uint64_t input_key;    /* weights with equal keys can share prepared activations */
    const char *ggml_type; /* or NULL */
    size_t ggml_row_bytes;
} lowgemm_info;

LOWGEMM_API lowgemm_status lowgemm_describe(const lowgemm_weights *weights, lowgemm_info *info);

/* Writes float [n][k], the values that the source format's own reference gives. */
LOWGEMM_API lowgemm_status lowgemm_dequantize(const lowgemm_weights *weights, float *values,
                                              size_t values_bytes);

/* The same for rows [first, first + rows) alone. */
LOWGEMM_API lowgemm_status lowgemm_dequantize_rows(const lowgemm_weights *weights, size_t first,
                                                   size_t rows, float *values, size_t values_bytes);

/* Writes those rows' blocks again, for weights of a GGUF type; others are UNSUPPORTED. */
LOWGEMM_API lowgemm_status lowgemm_to_ggml(const lowgemm_weights *weights, size_t first,
                                           size_t rows, void *data, size_t data_bytes);

/* Export, for weights that have a MatMulNBits form without g_idx; others are UNSUPPORTED.
 * The first call fills in the shape, types and byte lengths, with null pointers. The second writes
 * the tensors. `zero_points_bytes` is 0 when the weights have the default zero point. */
LOWGEMM_API lowgemm_status lowgemm_nbits_layout(const lowgemm_weights *weights,
                                                lowgemm_nbits *layout);
LOWGEMM_API lowgemm_status lowgemm_to_nbits(const lowgemm_weights *weights, void *codes,
                                            size_t codes_bytes, void *scales, size_t scales_bytes,
                                            void *zero_points, size_t zero_points_bytes);

/* The same for more weights: also those with a g_idx, or in blocks that are no power of two. */
LOWGEMM_API lowgemm_status lowgemm_export_layout(const lowgemm_weights *weights,
                                                 lowgemm_nbits *layout);
LOWGEMM_API lowgemm_status lowgemm_export(const lowgemm_weights *weights, void *codes,
                                          size_t codes_bytes, void *scales, size_t scales_bytes,
                                          void *zero_points, size_t zero_points_bytes, void *g_idx,
                                          size_t g_idx_bytes);

/* ---- Multiplying ---- */

/* X: `rows` rows of the weights' k elements. No rows is a valid product that does nothing. */
typedef struct lowgemm_input {
    size_t struct_size;
    size_t rows;
    const void *data;
    size_t stride;
    const void *const *row_list; /* stages only: each row's address, instead of data and stride */
    const float *row_scales;     /* I8 only: x = row_scales[m] * (data - row_zero_points[m]) */
    const int32_t *row_zero_points; /* I8 only: -128 to 127 */
    lowgemm_type type;              /* F32, F16, BF16, or I8 with LOWGEMM_COMPUTE_INT8_ROW */
    lowgemm_compute compute;
} lowgemm_input;

/* Y: as many rows as X, of the weights' n elements. */
typedef struct lowgemm_output {
    size_t struct_size;
    void *data;
    size_t stride;
    void *const *row_list; /* stages only: each row's address, instead of data and stride */
    const float *bias;     /* optional; [n] */
    lowgemm_type type;     /* F32, F16 or BF16 */
    bool clamp;            /* limit finite results to [min, max], after the bias */
    float min, max;        /* both 0 unless `clamp` is set */
} lowgemm_output;

/* `threads` is as for lowgemm_openmp(). An output that overlaps an input is refused. */
LOWGEMM_API lowgemm_status lowgemm_matmul(const lowgemm_weights *weights, const lowgemm_input *x,
                                          const lowgemm_output *y, size_t threads);

/* One of 1 to 8 products of one input, such as Q, K and V. This struct will not grow. */
typedef struct lowgemm_product {
    const lowgemm_weights *weights;
    const lowgemm_output *y;
} lowgemm_product;

/* Each has the bits of lowgemm_matmul(). The weights need only the same k. */
LOWGEMM_API lowgemm_status lowgemm_matmul_on(const lowgemm_product *products, size_t count,
                                             const lowgemm_input *x,
                                             const lowgemm_executor *executor);

/* The same work in stages, which go as the experts' do below. Sizing reads no `y` and no rows. Up
 * to 8 rows take one stage. With thousands, a fault in a row is told by the stages, which then
 * write nothing. */
LOWGEMM_API lowgemm_status lowgemm_products_bytes(const lowgemm_product *products, size_t count,
                                                  const lowgemm_input *x, size_t threads,
                                                  size_t *scratch_bytes);
LOWGEMM_API lowgemm_status lowgemm_products_prepare(const lowgemm_product *products, size_t count,
                                                    const lowgemm_input *x, size_t threads,
                                                    void *scratch, size_t scratch_bytes,
                                                    size_t *stages);
LOWGEMM_API lowgemm_status lowgemm_products_run(void *scratch, size_t scratch_bytes, size_t stage,
                                                size_t thread);

/* A product's two halves, for hosts that hand out the parts themselves or keep prepared rows. They
 * allocate nothing and start no threads.
 *
 *   1. lowgemm_plan() gives the scratch size, and good part counts for `threads` (0: the default).
 *      It uses only x's rows and compute. The size is a constant plus a fixed amount for each row.
 *   2. lowgemm_prepare() for every part in [0, parts), in any order and on any threads, with the
 *      same x. The scratch needs at least that size, must not overlap x, and must not move.
 *   3. Once all of those have returned, lowgemm_multiply() likewise. Repeat this step for any
 *      weights with the same input_key; scratch prepared for another key is refused.
 *
 * Any part count from 1 up gives the same bits. Hand the parts out dynamically if you can. */
typedef struct lowgemm_stages {
    size_t struct_size; /* set by the caller */
    size_t scratch_bytes;
    size_t prepare_parts, multiply_parts; /* 1 where more threads would not pay */
} lowgemm_stages;

LOWGEMM_API lowgemm_status lowgemm_plan(const lowgemm_weights *weights, const lowgemm_input *x,
                                        size_t threads, lowgemm_stages *stages);
LOWGEMM_API lowgemm_status lowgemm_prepare(const lowgemm_weights *weights, const lowgemm_input *x,
                                           void *scratch, size_t scratch_bytes, size_t part,
                                           size_t parts);
LOWGEMM_API lowgemm_status lowgemm_multiply(const lowgemm_weights *weights, const void *scratch,
                                            size_t scratch_bytes, const lowgemm_output *y,
                                            size_t part, size_t parts);

/* ---- Batches of float matrices ---- */

/* Each row is contiguous. This struct will not grow. */
typedef struct lowgemm_tensor {
    const void *data;
    size_t shape[4];        /* batches, heads, rows, columns */
    size_t byte_strides[3]; /* between batches, heads and rows */
    lowgemm_type type;      /* F32, F16 or BF16; for attention's k and v any type of a cache */
} lowgemm_tensor;

/* out = x * w^T + bias for each batch and head, with the bits that lowgemm_borrow(w) would give. */
typedef struct lowgemm_batch {
    size_t struct_size;
    lowgemm_tensor x; /* [batches][heads][rows][k] */
    lowgemm_tensor w; /* [a divisor of batches][one of heads][n][k]; consecutive ones share */
    void *out;        /* [batches][heads][rows][n], apart from all inputs */
    size_t out_byte_strides[3];
    lowgemm_type out_type; /* F32, F16 or BF16 */
    lowgemm_compute compute;
    const float *bias; /* optional; [n], for every matrix */
} lowgemm_batch;

/* `threads` is as for lowgemm_openmp(). */
LOWGEMM_API lowgemm_status lowgemm_batch_matmul(const lowgemm_batch *batch, size_t threads);
LOWGEMM_API lowgemm_status lowgemm_batch_matmul_on(const lowgemm_batch *batch,
                                                   const lowgemm_executor *executor);

/* The same work as one stage, which goes as the experts' do below. Sizing checks all but the
 * pointers, and the size does not grow beyond that for 192 rows a thread. */
LOWGEMM_API lowgemm_status lowgemm_batch_bytes(const lowgemm_batch *batch, size_t threads,
                                               size_t *scratch_bytes);
LOWGEMM_API lowgemm_status lowgemm_batch_prepare(const lowgemm_batch *batch, size_t threads,
                                                 void *scratch, size_t scratch_bytes);
LOWGEMM_API lowgemm_status lowgemm_batch_run(void *scratch, size_t scratch_bytes, size_t thread);

/* ---- Routed experts ---- */

/* One matrix of every expert. This struct will not grow. */
typedef struct lowgemm_stack {
    const lowgemm_weights *weights; /* [experts * n][k], one expert's rows after another's */
    const float *scales;            /* optional; [experts], each a factor on the whole product */
    const float *bias;              /* optional; [experts][n], added after that */
} lowgemm_stack;

typedef enum lowgemm_activation {
    LOWGEMM_IDENTITY = 0,
    LOWGEMM_SILU = 1, /* g * sigmoid(alpha * g) */
    LOWGEMM_GELU = 2,
    LOWGEMM_GELU_TANH = 3,
    LOWGEMM_RELU = 4
} lowgemm_activation;

/* Whether each expert's rows in `up` hold its gate too. */
typedef enum lowgemm_fusion {
    LOWGEMM_UNFUSED = 0,
    LOWGEMM_INTERLEAVED = 1, /* gate, up, gate, up ... */
    LOWGEMM_HALVES = 2       /* all of the gate, then all of up */
} lowgemm_fusion;

/* Each row of x goes through the experts that it chose. An expert gives
 *
 *     down(activation(up(x)))                     without a gate
 *     down(activation(gate(x)) * (up(x) + beta))  with one
 *
 * or, without `down`, its argument. Without `mix`, y is [rows][used][n]. With it, y is [rows][n],
 * the weighted sum by rising index, and a layer with a gate or an activation needs `down`. The
 * stacks have the biases, and y takes none. */
typedef struct lowgemm_experts { /* NOLINT(clang-analyzer-optin.performance.Padding): the ABI */
    size_t struct_size;
    size_t count;
    lowgemm_stack up, gate, down;
    lowgemm_fusion fusion;
    lowgemm_activation activation;
    float alpha; /* SILU's; default 1 */
    float beta;
    float limit;        /* first cuts gate(x) to at most this, and up(x) to within +-this */
    bool skip_negative; /* a negative index is no choice, and its own row of y is not written */
    bool pinned;        /* stages only: a thread always reads the same rows of every expert */
    size_t used;        /* choices a row; default 1 */
    const int32_t *ids; /* [rows][used]; one that is out of range is INVALID */
    const float *mix;   /* optional; [rows][used] */
    /* For stages: `ids` and `mix` last until the last one, so that all threads can check and sort
     * them. A fault in a row may then be told by the stages, which write nothing. */
    bool sorts_in_stages;
} lowgemm_experts;

/* `threads` is as for lowgemm_openmp(). x's mode serves every matrix. */
LOWGEMM_API lowgemm_status lowgemm_route(const lowgemm_experts *experts, const lowgemm_input *x,
                                         const lowgemm_output *y, size_t threads);
LOWGEMM_API lowgemm_status lowgemm_route_on(const lowgemm_experts *experts, const lowgemm_input *x,
                                            const lowgemm_output *y,
                                            const lowgemm_executor *executor);

/* The same work in stages, with the same bits. Stages allocate nothing and start no threads.
 *
 *   1. lowgemm_experts_bytes() gives the scratch size for 1 to 1024 `threads`, whatever the
 *      routing. It reads no rows and no `ids`, and only sees whether `mix` is set.
 *   2. lowgemm_experts_prepare(), once. By default it is done with `ids` and `mix` when it returns.
 *      It tells how many stages there are. The scratch needs at least that size, must overlap no
 *      input, and must not move.
 *   3. For each stage in [0, stages): lowgemm_experts_run() for every thread in [0, threads), in
 *      any order or at once. They share the work and never wait. All must return before the next
 *      stage. The last one alone writes y, and does not read x, so the two may overlap. */
LOWGEMM_API lowgemm_status lowgemm_experts_bytes(const lowgemm_experts *experts,
                                                 const lowgemm_input *x, size_t threads,
                                                 size_t *scratch_bytes);
LOWGEMM_API lowgemm_status lowgemm_experts_prepare(const lowgemm_experts *experts,
                                                   const lowgemm_input *x, const lowgemm_output *y,
                                                   size_t threads, void *scratch,
                                                   size_t scratch_bytes, size_t *stages);
LOWGEMM_API lowgemm_status lowgemm_experts_run(void *scratch, size_t scratch_bytes, size_t stage,
                                               size_t thread);

/* The activation alone, with the bits that it has in a layer, whose other fields are not read. Each
 * array has `count` numbers. `up` is optional, and `y` may be either input. */
LOWGEMM_API lowgemm_status lowgemm_activate(const lowgemm_experts *experts, const float *gate,
                                            const float *up, size_t count, float *y);

/* ---- Attention ---- */

/* out = softmax(cap(scale * q * k^T) + slope * mask) * v, for each batch and head.
 *
 * A query does not see a key whose mask is -infinity, and that cell of k and v may hold anything. A
 * query that sees no key gives zeros. An axis marked * may also be 1, and is then shared. */
typedef struct lowgemm_attention {
    size_t struct_size;
    lowgemm_tensor q; /* [batches][heads][queries][d], with d up to 1024 */
    lowgemm_tensor k; /* [batches*][kv_heads][keys][d]; consecutive heads share a kv head */
    lowgemm_tensor v; /* [batches*][kv_heads][keys][dv], with dv up to 1024 */
    void *out;        /* [batches][heads][queries][dv], apart from all inputs */
    size_t out_byte_strides[3];
    lowgemm_type out_type;   /* F32, F16 or BF16 */
    bool causal;             /* hides later keys; the last query is aligned with the last key */
    float scale;             /* default 1 / sqrt(d) */
    float softcap;           /* cap(s) = softcap * tanh(s / softcap); by default s */
    lowgemm_tensor mask;     /* optional; [batches*][heads*][queries*][keys] */
    const float *slopes;     /* optional; [heads], for ALiBi with a mask of minus the distances */
    const float *sinks;      /* optional; [heads], the score of one more key, whose value is 0 */
    const int32_t *cells;    /* optional; [batches][listed_keys], each key's row of k and v, or */
    size_t listed_keys;      /* negative for one that no query sees; then keys = listed_keys */
    lowgemm_compute compute; /* FP32, which 0 means too; or INT16, about as exact as fp16 inputs */
} lowgemm_attention;

/* `threads` is as for lowgemm_openmp(). */
LOWGEMM_API lowgemm_status lowgemm_attend(const lowgemm_attention *attention, size_t threads);
LOWGEMM_API lowgemm_status lowgemm_attend_on(const lowgemm_attention *attention,
                                             const lowgemm_executor *executor);

/* The same work in stages, with the same bits. Stages allocate nothing and start no threads.
 *
 *   1. lowgemm_attention_bytes() gives the scratch size for up to `threads` (0: the default). It
 *      checks all but the pointers, which may be NULL, and so tells what would be refused.
 *   2. lowgemm_attention_prepare(), once. The scratch needs at least that size and must not move.
 *   3. Once that has returned, lowgemm_attention_run() on one thread or on many, which share the
 *      work among themselves and never wait. `out` is complete when all of them have returned. */
LOWGEMM_API lowgemm_status lowgemm_attention_bytes(const lowgemm_attention *attention,
                                                   size_t threads, size_t *scratch_bytes);
LOWGEMM_API lowgemm_status lowgemm_attention_prepare(const lowgemm_attention *attention,
                                                     size_t threads, void *scratch,
                                                     size_t scratch_bytes);
LOWGEMM_API lowgemm_status lowgemm_attention_run(void *scratch, size_t scratch_bytes);

/* ---- Recurrent layers ---- */

/* What each sequence carries from one call to the next: dense floats. This struct will not grow.
 *
 * A sequence's initial state may be one of its own final ones, and is then updated in place. */
typedef struct lowgemm_states {
    const float *initial; /* optional; [sequences] or [cells] states; default zeros */
    size_t initial_stride;
    const int32_t *initial_cells; /* optional; [sequences], the state that each starts from, */
    size_t cells;                 /* among so many */
    float *final;                 /* optional; [snapshots][sequences] states */
    size_t final_stride, snapshot_stride;
    size_t snapshots; /* 1 (default) to tokens; snapshot i is the state i tokens before the end */
} lowgemm_states;

typedef enum lowgemm_rule {
    LOWGEMM_DELTA_RULE = 0, /* u = beta * (v - k * S); gated delta nets, Kimi's delta attention */
    LOWGEMM_SELECTIVE_SCAN = 1 /* u = beta * v; Mamba-2, whose C, B, x, dt are q, k, v, beta */
} lowgemm_rule;

/* Each head has a state S of [d][dv]. For each token in turn, with u as the rule says,
 *
 *     S = exp(g) * S,   S = S + k^T * u,   out = scale * q * S
 *
 * All tensors are aligned F32, and their rows are tokens. exp(g) below 2^-35 counts as 0, and so do
 * elements of u and S below 2^-90. */
typedef struct lowgemm_recurrence {
    size_t struct_size;
    lowgemm_tensor q, k; /* [sequences][key_heads][tokens][d], with d up to 1024 */
    lowgemm_tensor v;    /* [sequences][heads][tokens][dv], with dv up to 1024 */
    lowgemm_tensor g;    /* [sequences][heads][tokens][1, or d for each row of S] */
    lowgemm_tensor beta; /* [sequences][heads][tokens][1] */
    const float *rates;  /* in g's place: [heads], and g = rate * beta; Mamba-2's A */
    float *out;          /* like v, and apart from all inputs */
    size_t out_byte_strides[3];
    lowgemm_states states; /* each is [heads][dv][d]: every S is transposed */
    lowgemm_rule rule;
    float scale;      /* default 1 / sqrt(d), or in a scan 1 */
    bool softplus;    /* beta is first replaced by log(1 + exp(beta)) */
    bool tiles_heads; /* head h has key head h % key_heads; by default consecutive ones share */
    bool keys_first;  /* each state is [heads][d][dv] */
} lowgemm_recurrence;

/* For each channel, out[t] = activation(bias + the sum of weights[i] * x[t - (taps - 1) + i]). */
typedef struct lowgemm_convolution {
    size_t struct_size;
    lowgemm_tensor x;     /* aligned F32 [sequences][1][tokens][channels] */
    const float *weights; /* [channels][taps] */
    size_t taps;          /* 1 to 16 */
    const float *bias;    /* optional; [channels] */
    float *out;           /* like x: either x itself, with its strides, or apart from all inputs */
    size_t out_byte_strides[3];
    lowgemm_states states; /* each is [channels][taps - 1]: the latest inputs, the oldest first */
    lowgemm_activation activation;
} lowgemm_convolution;

/* `threads` is as for lowgemm_openmp(). A token's bits are the same however its sequence is cut
 * into calls. */
LOWGEMM_API lowgemm_status lowgemm_recur(const lowgemm_recurrence *recurrence, size_t threads);
LOWGEMM_API lowgemm_status lowgemm_recur_on(const lowgemm_recurrence *recurrence,
                                            const lowgemm_executor *executor);
LOWGEMM_API lowgemm_status lowgemm_convolve(const lowgemm_convolution *convolution, size_t threads);
LOWGEMM_API lowgemm_status lowgemm_convolve_on(const lowgemm_convolution *convolution,
                                               const lowgemm_executor *executor);

/* The same work as one stage, which goes as the experts' do. Sizing checks all but the pointers,
 * and the size does not depend on the tokens. Preparing reads no data but `initial_cells`, which
 * must last until the stage has run. */
LOWGEMM_API lowgemm_status lowgemm_recurrence_bytes(const lowgemm_recurrence *recurrence,
                                                    size_t threads, size_t *scratch_bytes);
LOWGEMM_API lowgemm_status lowgemm_recurrence_prepare(const lowgemm_recurrence *recurrence,
                                                      size_t threads, void *scratch,
                                                      size_t scratch_bytes);
LOWGEMM_API lowgemm_status lowgemm_recurrence_run(void *scratch, size_t scratch_bytes,
                                                  size_t thread);
LOWGEMM_API lowgemm_status lowgemm_convolution_bytes(const lowgemm_convolution *convolution,
                                                     size_t threads, size_t *scratch_bytes);
LOWGEMM_API lowgemm_status lowgemm_convolution_prepare(const lowgemm_convolution *convolution,
                                                       size_t threads, void *scratch,
                                                       size_t scratch_bytes);
LOWGEMM_API lowgemm_status lowgemm_convolution_run(void *scratch, size_t scratch_bytes,
                                                   size_t thread);

#ifdef __cplusplus
}
#endif

#endif
