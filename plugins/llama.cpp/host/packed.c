#include "host/packed.h"

#include "host/types.h"
#include "os/messages.h"
#include "os/pages.h"

enum { FEWEST_BYTES_FOR_THREADS = 256 << 10, BYTES_A_ROUND = 8 << 20 };

static lowgemm_ggml all_rows(const ggml_tensor *tensor, const char *blocks) {
    const size_t n = row_count(tensor), k = tensor->ne[0];
    return (lowgemm_ggml){
        sizeof(lowgemm_ggml),         n,      k,
        ggml.type_name(tensor->type), blocks, n * ggml.row_size(tensor->type, tensor->ne[0])};
}

static size_t matrix_count(const ggml_tensor *tensor) {
    return tensor->ne[2] * tensor->ne[3];
}

static size_t stack_bytes(const ggml_tensor *tensor) {
    const lowgemm_ggml rows = all_rows(tensor, NULL);
    const lowgemm_source source = {.struct_size = sizeof source, .ggml = &rows};
    size_t bytes = 0;
    lowgemm_packed_bytes(&source, &bytes);
    return bytes;
}

typedef struct {
    const ggml_tensor *tensor;
    const char *blocks;
    char *memory;
    size_t round, rounds; /* each is the next run of rows */
} Job;

/* With --numa, a thread packs the rows of each matrix that it will multiply, so their pages land on
 * its node. */
static void pack_share(ggml_tensor *result, const ggml_tensor *input, int thread, int threads,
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

bool is_packable(const ggml_tensor *tensor) {
    return element_count(tensor) > 0 && has_dense_rows(tensor) && is_weight_type(tensor->type);
}

bool can_pack_whole(const ggml_tensor *tensor) {
    return is_packable(tensor) && ggml.is_contiguous(tensor) && stack_bytes(tensor);
}

size_t packed_bytes(const ggml_tensor *tensor) {
    const size_t bytes = stack_bytes(tensor);
    return bytes ? whole_lines(CACHE_LINE + bytes) : 0;
}

static void pack_round(Job job) {
    const size_t threads = host.packing_threads;
    ggml_tensor node = custom_node(pack_share, GGML_N_TASKS_MAX, &job);
    if (threads == 1 || ggml.nbytes(job.tensor) < FEWEST_BYTES_FOR_THREADS ||
        !run_on_host(&node, threads))
        pack_share(NULL, NULL, 0, 1, &job);
}

void pack(const ggml_tensor *tensor, const char *blocks, char *memory) {
    pack_round((Job){tensor, blocks, next_line(memory), 0, 1});
}

/* With --numa a thread's rows are a share of the whole, and not of each round. */
void pack_and_drop(const ggml_tensor *tensor, char *blocks, char *memory) {
    const size_t rounds = host.is_numa() ? 1 : ggml.nbytes(tensor) / BYTES_A_ROUND + 1;
    for (size_t round = 0, done = 0; round < rounds; round++) {
        const size_t end = row_count(tensor) * (round + 1) / rounds * tensor->nb[1];
        read_in(blocks + done, end - done);
        pack_round((Job){tensor, blocks, next_line(memory), round, rounds});
        drop_pages(blocks, done = end);
    }
}

Matrices adopt(const ggml_tensor *tensor, char *memory) {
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

void prefer_huge_pages(char *pages, size_t bytes) {
    if (!host.is_numa()) ask_for_huge_pages(pages, bytes);
}
