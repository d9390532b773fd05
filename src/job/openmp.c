/* The default executor, and the calls that use it. Nothing else needs OpenMP at link time. */
#include "base/structs.h"
#include "platform/threads.h"

#ifdef WINDOWS_POOL
/* The system's own pool needs no other library, and MinGW's OpenMP wakes its threads slowly. */
#include <stdatomic.h>
#include <windows.h>

typedef struct {
    atomic_size_t next;
    size_t count;
    lowgemm_task *task;
    void *argument;
} Loop;

static void CALLBACK take_indexes(PTP_CALLBACK_INSTANCE instance, void *context, PTP_WORK work) {
    (void)instance, (void)work;
    Loop *loop = context;
    for (size_t index; (index = loop->next++) < loop->count;) loop->task(loop->argument, index);
}

static void parallel_for(void *context, size_t count, lowgemm_task *task, void *argument) {
    (void)context;
    Loop loop = {0, count, task, argument};
    PTP_WORK work = CreateThreadpoolWork(take_indexes, &loop, NULL);
    for (size_t helper = 1; work && helper < count; helper++) SubmitThreadpoolWork(work);
    take_indexes(NULL, &loop, NULL);
    if (!work) return;
    WaitForThreadpoolWorkCallbacks(work, TRUE);
    CloseThreadpoolWork(work);
}
#else

#ifdef _OPENMP
#include <omp.h>

#ifdef __GNUC__
#include <pthread.h>

/* A forked child would wait for ever on the idle threads that libgomp believes it still has. */
static void release_idle_threads(void) {
    omp_pause_resource_all(omp_pause_soft);
}

/* At load, because other users of the same OpenMP runtime may fork before our first product. */
__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(release_idle_threads, NULL, NULL);
}
#endif
#endif

/* The driver always asks for one count: libgomp ends and starts threads whenever it changes. */
static void parallel_for(void *context, size_t count, lowgemm_task *task, void *argument) {
    (void)context;
#ifdef _OPENMP
#pragma omp parallel num_threads((int)count)
    for (int index = omp_get_thread_num(); index < (int)count; index += omp_get_num_threads())
        task(argument, (size_t)index);
#else
    for (size_t index = 0; index < count; index++) task(argument, index);
#endif
}
#endif

lowgemm_status lowgemm_openmp(size_t threads, lowgemm_executor *executor) {
    TRY(lowgemm_resolve_threads(&threads));
    lowgemm_executor own = {.threads = lowgemm_team_size(threads), .parallel_for = parallel_for};
#if !defined(_OPENMP) && !defined(WINDOWS_POOL)
    own.threads = 1;
#endif
    return WRITE_STRUCT("executor", executor, &own);
}

lowgemm_status lowgemm_matmul(const lowgemm_weights *weights, const lowgemm_input *x,
                              const lowgemm_output *y, size_t threads) {
    lowgemm_executor executor = {.struct_size = sizeof executor};
    TRY(lowgemm_openmp(threads, &executor));
    return lowgemm_matmul_on(&(lowgemm_product){weights, y}, 1, x, &executor);
}

lowgemm_status lowgemm_batch_matmul(const lowgemm_batch *batch, size_t threads) {
    lowgemm_executor executor = {.struct_size = sizeof executor};
    TRY(lowgemm_openmp(threads, &executor));
    return lowgemm_batch_matmul_on(batch, &executor);
}

lowgemm_status lowgemm_route(const lowgemm_experts *experts, const lowgemm_input *x,
                             const lowgemm_output *y, size_t threads) {
    lowgemm_executor executor = {.struct_size = sizeof executor};
    TRY(lowgemm_openmp(threads, &executor));
    return lowgemm_route_on(experts, x, y, &executor);
}

lowgemm_status lowgemm_attend(const lowgemm_attention *attention, size_t threads) {
    lowgemm_executor executor = {.struct_size = sizeof executor};
    TRY(lowgemm_openmp(threads, &executor));
    return lowgemm_attend_on(attention, &executor);
}

lowgemm_status lowgemm_recur(const lowgemm_recurrence *recurrence, size_t threads) {
    lowgemm_executor executor = {.struct_size = sizeof executor};
    TRY(lowgemm_openmp(threads, &executor));
    return lowgemm_recur_on(recurrence, &executor);
}

lowgemm_status lowgemm_convolve(const lowgemm_convolution *convolution, size_t threads) {
    lowgemm_executor executor = {.struct_size = sizeof executor};
    TRY(lowgemm_openmp(threads, &executor));
    return lowgemm_convolve_on(convolution, &executor);
}
