#include "packed.h"

#include <stdlib.h>

#include "messages.h"
#include "types.h"

enum { FEWEST_BYTES_FOR_THREADS = 256 << 10 };

static lowgemm_ggml first_matrix(const Tensor *tensor, const char *blocks) {
    return (lowgemm_ggml){.struct_size = sizeof(lowgemm_ggml),
                          .n = tensor->ne[1],
                          .k = tensor->ne[0],
                          .type = ggml.type_name(tensor->type),
                          .data = blocks,
                          .data_bytes = tensor->ne[1] * ggml.row_size(tensor->type, tensor->ne[0])};
}

static size_t matrix_count(const Tensor *tensor) {
    return tensor->ne[2] * tensor->ne[3];
}

static size_t matrix_stride(const Tensor *tensor) {
    const lowgemm_ggml matrix = first_matrix(tensor, NULL);
    const lowgemm_source source = {.struct_size = sizeof source, .ggml = &matrix};
    size_t bytes = 0;
    lowgemm_packed_bytes(&source, &bytes);
    return whole_lines(bytes);
}

typedef struct {
    const Tensor *tensor;
    const char *blocks;
    char *memory;
} Job;

/* With --numa, a thread packs the rows that it will multiply, so their pages land on its node.
 * Otherwise the parts rotate, since a small matrix has too few for all the threads. */
static void pack_share(Tensor *result, const Tensor *input, int thread, int threads,
                       void *argument) {
    (void)result, (void)input;
    const Job *job = argument;
    const size_t stride = matrix_stride(job->tensor), turn = host.is_numa() ? 0 : 1;
    lowgemm_ggml matrix = first_matrix(job->tensor, job->blocks);
    const lowgemm_source source = {.struct_size = sizeof source, .ggml = &matrix};
    for (size_t i = 0; i < matrix_count(job->tensor); i++) {
        matrix.data = job->blocks + i * matrix.data_bytes;
        expect(lowgemm_pack(&source, job->memory + i * stride, stride,
                            (thread + i * turn) % threads, threads));
    }
}

/* As a graph of one node, so that the host starts and places the threads. */
static bool pack_on_host_threads(Job *job, size_t threads) {
    Context *context = ggml.init((ContextOptions){16 << 10, NULL, false});
    if (!context) return false;
    Tensor *unused = ggml.new_tensor_3d(context, host.type.f32, 1, 1, 1);
    Tensor *node = ggml.map_custom1(context, unused, pack_share, ALL_THREADS, job);
    bool done = run_on_host(context, node, (int)threads, NULL);
    ggml.free(context);
    return done;
}

bool is_packable(const Tensor *tensor) {
    return element_count(tensor) > 0 && has_dense_rows(tensor) && is_weight_type(tensor->type);
}

size_t packed_bytes(const Tensor *tensor) {
    const size_t stride = matrix_stride(tensor);
    return stride ? CACHE_LINE + matrix_count(tensor) * stride : 0;
}

void pack(const Tensor *tensor, const char *blocks, char *memory, size_t threads) {
    Job job = {tensor, blocks, next_line(memory)};
    threads = least(threads, MOST_THREADS);
    if (threads == 1 || ggml.nbytes(tensor) < FEWEST_BYTES_FOR_THREADS ||
        !pack_on_host_threads(&job, threads))
        pack_share(NULL, NULL, 0, 1, &job);
}

Matrices adopt(const Tensor *tensor, char *memory) {
    const size_t stride = matrix_stride(tensor), count = matrix_count(tensor);
    Matrices matrices = {0, calloc(count, sizeof(lowgemm_weights *))};
    while (matrices.each && matrices.count < count &&
           lowgemm_adopt(next_line(memory) + matrices.count * stride, stride,
                         &matrices.each[matrices.count]) == LOWGEMM_OK)
        matrices.count++;
    if (matrices.count < count) release(&matrices);
    return matrices;
}

void release(Matrices *matrices) {
    for (size_t i = 0; i < matrices->count; i++) lowgemm_free(matrices->each[i]);
    free(matrices->each);
    *matrices = (Matrices){0};
}
