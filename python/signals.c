#include <Python.h>

#include "signals.h"

#include "weights.h"

#include <math.h>
#include <stdatomic.h>
#include <time.h>

/* Taking the GIL from a busy thread costs 5 ms, so it must be rare. */
static const double seconds_between_checks = 0.1;

enum { WEIGHTS_PER_PART = 1 << 23 }; /* quantizing them takes about as long as that */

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

/* Releases the GIL, and has `control` poll if the call takes that many multiply-adds. */
static bool start_watch(Watch *watch, double work, Control *control) {
    int watched = work >= (double)WORK_PER_POLL ? on_main_thread() : 0;
    if (watched < 0) return false;
    *watch = (Watch){.thread = PyEval_SaveThread(), .checked_at = watched ? seconds_now() : 0};
    control->should_stop = watched ? handler_raised : NULL;
    control->context = watch;
    return true;
}

static bool end_watch(const Watch *watch) {
    PyEval_RestoreThread(watch->thread);
    return !watch->raised;
}

bool matmul_with_signals(const lowgemm_weights *weights, const lowgemm_input *x,
                         const lowgemm_output *y, Control control, lowgemm_status *status) {
    Watch watch;
    const double work = (double)x->rows * (double)weights->layout.n * (double)weights->layout.k;
    if (!start_watch(&watch, work, &control)) return false;
    *status = lowgemm_controlled_matmul(weights, x, y, control);
    return end_watch(&watch);
}

bool route_with_signals(const lowgemm_experts *experts, const lowgemm_input *x,
                        const lowgemm_output *y, Control control, lowgemm_status *status) {
    Watch watch;
    const Layout *up = &experts->up.weights->layout;
    const double choices = (double)x->rows * (double)experts->used;
    if (!start_watch(&watch, choices * (double)up->n * (double)up->k / (double)experts->count,
                     &control))
        return false;
    *status = lowgemm_controlled_route(experts, x, y, control);
    return end_watch(&watch);
}

bool attend_with_signals(const lowgemm_attention *attention, Control control,
                         lowgemm_status *status) {
    Watch watch;
    double work = (double)attention->k.shape[2];
    for (int axis = 0; axis < 4; axis++) work *= (double)attention->q.shape[axis];
    if (!start_watch(&watch, work, &control)) return false;
    *status = lowgemm_controlled_attend(attention, control);
    return end_watch(&watch);
}

/* Some of a matrix's parts, for a team to pack. */
typedef struct {
    const lowgemm_source *source;
    void *memory;
    size_t bytes, parts, end;
    atomic_size_t next;
    atomic_bool failed;
} Packing;

static void pack_parts(void *context, bool is_caller) {
    (void)is_caller;
    Packing *job = context;
    for (size_t part; (part = job->next++) < job->end;)
        if (lowgemm_pack(job->source, job->memory, job->bytes, part, job->parts) != LOWGEMM_OK)
            job->failed = true;
}

bool quantize_with_signals(const lowgemm_matrix *matrix, size_t threads, lowgemm_weights **weights,
                           lowgemm_status *status) {
    const lowgemm_source source = {.struct_size = sizeof source, .matrix = matrix};
    const size_t rounds =
        (size_t)((uint64_t)matrix->n * matrix->k / threads / WEIGHTS_PER_PART) + 1;
    Packing job = {.source = &source, .parts = rounds * threads};
    Allocation block = {0};
    if (job.parts > 1 && lowgemm_packed_bytes(&source, &job.bytes) == LOWGEMM_OK)
        block = lowgemm_allocate(job.bytes);
    job.memory = block.start;
    while (block.start && job.end < job.parts && !job.failed) {
        job.next = job.end;
        job.end += threads;
        if (threads > 1)
            WITHOUT_GIL(lowgemm_run_team(threads, pack_parts, &job));
        else
            WITHOUT_GIL(pack_parts(&job, true));
        if (PyErr_CheckSignals() != 0) {
            lowgemm_release(block);
            return false;
        }
    }
    if (block.start && !job.failed &&
        lowgemm_adopt(block.start, job.bytes, weights) == LOWGEMM_OK) {
        (*weights)->owned = block;
        *status = LOWGEMM_OK;
        return true;
    }
    /* It is short, or about to fail with the usual message, on this thread. */
    lowgemm_release(block);
    WITHOUT_GIL(*status = lowgemm_quantize(matrix, weights));
    return true;
}

bool dequantize_with_signals(const lowgemm_weights *weights, float *values, size_t values_bytes,
                             lowgemm_status *status) {
    const size_t n = weights->layout.n, k = weights->layout.k, step = WEIGHTS_PER_PART / k + 1;
    if (values_bytes != (uint64_t)n * k * sizeof *values) { /* for the usual message */
        *status = lowgemm_dequantize(weights, values, values_bytes);
        return true;
    }
    *status = LOWGEMM_OK;
    for (size_t first = 0; first < n && *status == LOWGEMM_OK; first += step) {
        if (PyErr_CheckSignals() != 0) return false;
        size_t rows = smaller(step, n - first);
        WITHOUT_GIL(*status = lowgemm_dequantize_rows(weights, first, rows, values + first * k,
                                                      rows * k * sizeof *values));
    }
    return true;
}
