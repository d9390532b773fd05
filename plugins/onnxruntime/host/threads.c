#include "host/threads.h"

#include <stdatomic.h>

/* With no batch count, the runtime hands the indexes out dynamically. It fails before it has run
 * any. */
static void on_each_of_pool(void *context, size_t count, lowgemm_task *task, void *argument) {
    if (succeeded(ort->KernelContext_ParallelFor(context, task, count, 0, argument))) return;
    for (size_t index = 0; index < count; index++) task(argument, index);
}

lowgemm_executor on_pool(const OrtKernelContext *context, size_t threads) {
    return (lowgemm_executor){sizeof(lowgemm_executor), threads, on_each_of_pool, NULL,
                              (void *)context};
}

#ifndef _WIN32
#include <pthread.h>
#endif

enum { MOST_OWN_THREADS = 32 };

typedef struct {
    lowgemm_task *task;
    void *argument;
    size_t count;
    atomic_size_t next;
} Loop;

static void *take_indexes(void *argument) {
    Loop *loop = argument;
    for (size_t index; (index = loop->next++) < loop->count;) loop->task(loop->argument, index);
    return NULL;
}

/* The caller does the share of any thread that cannot start. */
static void on_each_own(void *context, size_t count, lowgemm_task *task, void *argument) {
    (void)context;
    Loop loop = {task, argument, count, 0};
#ifdef _WIN32
    take_indexes(&loop);
#else
    pthread_t helpers[MOST_OWN_THREADS];
    size_t started = 0;
    while (started + 1 < count && !pthread_create(&helpers[started], NULL, take_indexes, &loop))
        started++;
    take_indexes(&loop);
    while (started) pthread_join(helpers[--started], NULL);
#endif
}

lowgemm_executor on_own_threads(size_t threads) {
    return (lowgemm_executor){sizeof(lowgemm_executor),
                              threads < MOST_OWN_THREADS ? threads : MOST_OWN_THREADS, on_each_own,
                              NULL, NULL};
}
