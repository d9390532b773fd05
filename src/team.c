#include "team.h"

#ifdef _OPENMP
#include "float_state.h"

#include <omp.h>

#if defined(__GNUC__) && !defined(_WIN32)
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

/* Keep to one team size: libgomp ends and starts threads whenever it changes. */
static void start_team(size_t threads, void (*work)(void *, bool), void *context) {
#pragma omp parallel num_threads((int)threads)
    work(context, omp_get_thread_num() == 0);
}

/* libomp raises float flags as it starts, which Clang has it do on entering any function that the
 * parallel region is inlined into. */
void lowgemm_run_team(size_t threads, void (*work)(void *context, bool is_caller), void *context) {
    void (*volatile start)(size_t, void (*)(void *, bool), void *) = start_team;
    FloatState caller = enter_default_float_state();
    start(threads, work, context);
    restore_float_state(caller);
}

void lowgemm_wait_for_team(void) {
#pragma omp barrier
}

#else

void lowgemm_run_team(size_t threads, void (*work)(void *context, bool is_caller), void *context) {
    (void)threads;
    work(context, true);
}

void lowgemm_wait_for_team(void) {}

#endif
