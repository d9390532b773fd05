#include <Python.h>

#include "signals.h"

#include "matmul.h"

#include <math.h>
#include <time.h>

/* Taking the GIL from a busy thread costs 5 ms, so it must be rare. */
static const double seconds_between_checks = 0.1;

typedef struct {
    PyThreadState *thread;
    double checked_at;
    bool raised;
} Watch;

static double seconds_now(void) {
    struct timespec now = {0};
    (void)timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool handler_raised(void *context) {
    Watch *watch = context;
    /* This clock can be set back. */
    if (fabs(seconds_now() - watch->checked_at) < seconds_between_checks) return false;
    PyEval_RestoreThread(watch->thread);
    watch->raised = PyErr_CheckSignals() != 0;
    PyEval_SaveThread();
    watch->checked_at = seconds_now();
    return watch->raised;
}

/* Only the main thread runs handlers. Another must not ask for the GIL among OpenMP's threads: at
 * exit, Python ends a thread that does. Returns -1 with an exception set. */
static int on_main_thread(void) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    bool same = ident && PyLong_AsUnsignedLongMask(ident) == PyThread_get_thread_ident();
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    return PyErr_Occurred() ? -1 : same;
}

static bool is_long(const lowgemm_weights *weights, size_t rows) {
    lowgemm_info info = {.struct_size = sizeof info};
    return lowgemm_describe(weights, &info) == LOWGEMM_OK &&
           (double)rows * (double)info.n * (double)info.k >= (double)WORK_PER_POLL;
}

bool matmul_with_signals(const lowgemm_weights *weights, const lowgemm_input *x,
                         const lowgemm_output *y, size_t threads, lowgemm_status *status) {
    int watched = is_long(weights, x->rows) ? on_main_thread() : 0;
    if (watched < 0) return false;
    Watch watch = {.thread = PyEval_SaveThread(), .checked_at = watched ? seconds_now() : 0};
    Stop stop = {handler_raised, &watch};
    *status = lowgemm_matmul_until(weights, x, y, threads, watched ? &stop : NULL);
    PyEval_RestoreThread(watch.thread);
    return !watch.raised;
}
