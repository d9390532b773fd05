#include "packed.h"

#include "messages.h"
#include "pages.h"
#include "types.h"

enum { FEWEST_BYTES_FOR_THREADS = 256 << 10, BYTES_A_ROUND = 8 << 20 };

static lowgemm_ggml all_rows(const Tensor *tensor, const char *blocks) {
    const size_t n = row_count(tensor), k = tensor->ne[0];
    return (lowgemm_ggml){
        sizeof(lowgemm_ggml),         n,      k,
        ggml.type_name(tensor->type), blocks, n * ggml.row_size(tensor->type, tensor->ne[0])};
}

static size_t matrix_count(const Tensor *tensor) {
    return tensor->ne[2] * tensor->ne[3];
}

static size_t stack_bytes(const Tensor *tensor) {
    const lowgemm_ggml rows = all_rows(tensor, NULL);
    const lowgemm_source source = {.struct_size = sizeof source, .ggml = &rows};
    size_t bytes = 0;
    lowgemm_packed_bytes(&source, &bytes);
    return bytes;
}

typedef struct {
    const Tensor *tensor;
    const char *blocks;
    char *memory;
    size_t round, rounds; /* each is the next run of rows */
} Job;

/* With --numa, a thread packs the rows of each matrix that it will multiply, so their pages land on
 * its node. */
static void pack_share(Tensor *result, const Tensor *input, int thread, int threads,
                       void *argument) {
    (void)result, (void)input;
    const Job *job = argument;
    const lowgemm_ggml rows = all_rows(job->tensor, job->blocks);
    const lowgemm_source source = {.struct_size = sizeof source, .ggml = &rows};
    const size_t bytes = stack_bytes(job->tensor);
    const size_t parts = threads * (host.is_numa() ? matrix_count(job->tensor) : 1);
    for (size_t part = thread; part < parts; part += threads)
        expect(lowgemm_pack(&source, job->memory, bytes, job->round * parts + part,
                            job->rounds * parts));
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

bool can_pack_whole(const Tensor *tensor) {
    return is_packable(tensor) && ggml.is_contiguous(tensor) && stack_bytes(tensor);
}

size_t packed_bytes(const Tensor *tensor) {
    const size_t bytes = stack_bytes(tensor);
    return bytes ? CACHE_LINE + bytes : 0;
}

static void pack_round(Job job, size_t threads) {
    threads = least(threads, MOST_THREADS);
    if (threads == 1 || ggml.nbytes(job.tensor) < FEWEST_BYTES_FOR_THREADS ||
        !pack_on_host_threads(&job, threads))
        pack_share(NULL, NULL, 0, 1, &job);
}

void pack(const Tensor *tensor, const char *blocks, char *memory, size_t threads) {
    pack_round((Job){tensor, blocks, next_line(memory), 0, 1}, threads);
}

void pack_and_drop(const Tensor *tensor, char *blocks, char *memory, size_t threads) {
    const size_t rounds = ggml.nbytes(tensor) / BYTES_A_ROUND + 1;
    for (size_t round = 0; round < rounds; round++) {
        pack_round((Job){tensor, blocks, next_line(memory), round, rounds}, threads);
        drop_pages(blocks, row_count(tensor) * (round + 1) / rounds * tensor->nb[1]);
    }
}

Matrices adopt(const Tensor *tensor, char *memory) {
    Matrices matrices = {.count = matrix_count(tensor)};
    lowgemm_info info = {.struct_size = sizeof info};
    const size_t bytes = stack_bytes(tensor);
    if (lowgemm_adopt(next_line(memory), bytes, &matrices.stack) != LOWGEMM_OK ||
        lowgemm_describe(matrices.stack, &info) != LOWGEMM_OK || info.bytes != bytes ||
        info.n != (size_t)row_count(tensor) || info.k != (size_t)tensor->ne[0])
        release(&matrices);
    return matrices;
}

void release(Matrices *matrices) {
    lowgemm_free(matrices->stack);
    *matrices = (Matrices){0};
}
