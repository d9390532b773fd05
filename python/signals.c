#include "extension.h"

#include <math.h>
#include <time.h>

/* Taking the GIL from a busy thread costs 5 ms, so it must be rare. */
static const double seconds_between_checks = 0.1;

/* Only that one runs handlers. Another must not ask for the GIL among OpenMP's threads: at exit,
 * Python ends a thread that does. */
static unsigned long main_thread;

PyObject *set_main_thread_method(PyObject *Py_UNUSED(module), PyObject *ident) {
    main_thread = PyLong_AsUnsignedLongMask(ident);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static double seconds_now(void) {
    struct timespec now = {0};
    (void)timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool handler_raised(void *context) {
    Watch *watch = context;
    if (watch->checked_at == 0) watch->checked_at = seconds_now();
    /* This clock can be set back. */
    if (fabs(seconds_now() - watch->checked_at) < seconds_between_checks) return false;
    PyEval_RestoreThread(watch->thread);
    const bool raised = PyErr_CheckSignals() != 0;
    PyEval_SaveThread();
    watch->checked_at = seconds_now();
    return raised;
}

lowgemm_status release_gil(Watch *watch, size_t threads, bool hosts_team) {
    enum { MOST_THREADS = 1024 };
    lowgemm_executor *executor = &watch->executor;
    const bool is_main = PyThread_get_thread_ident() == main_thread;
    *watch = (Watch){.executor.struct_size = sizeof *executor, .thread = PyEval_SaveThread()};
    const lowgemm_status status = lowgemm_openmp(hosts_team ? 1 : threads, executor);
    if (hosts_team) executor->threads = threads < MOST_THREADS ? threads : MOST_THREADS;
    executor->should_stop = is_main ? handler_raised : NULL;
    executor->context = watch;
    return status;
}

lowgemm_status regain_gil(const Watch *watch, lowgemm_status status) {
    PyEval_RestoreThread(watch->thread);
    return status;
}
