#include "extension.h"

enum { UP, GATE, DOWN, MATRICES };

typedef struct {
    const lowgemm_weights *weights;
    lowgemm_info info;
    Py_buffer scales, bias;
} Stack;

typedef struct {
    Py_buffer x, y, ids, mix;
    Stack stacks[MATRICES];
} Buffers;

/* From (weights, scales, bias), or None. */
static bool get_stack(PyObject *object, Stack *stack) {
    if (Py_IsNone(object)) return true;
    if (!PyArg_ParseTuple(object, "O&z*z*", as_weights, &stack->weights, &stack->scales,
                          &stack->bias))
        return false;
    stack->info = info_of(stack->weights);
    return true;
}

static lowgemm_stack describe(const Stack *stack) {
    return (lowgemm_stack){stack->weights, stack->scales.buf, stack->bias.buf};
}

/* It divides, because a product of arguments could wrap. */
static bool holds(const Py_buffer *view, size_t rows, size_t columns, size_t item_bytes) {
    const size_t bytes = (size_t)view->len, items = bytes / item_bytes;
    return columns && bytes % item_bytes == 0 && items % columns == 0 && items / columns == rows;
}

static bool absent_or_floats(const Py_buffer *view, size_t count) {
    return !view->buf || holds(view, count, 1, sizeof(float));
}

/* The C API takes no lengths. It does check the matrices against one another. */
static bool lengths_fit(const Buffers *b, const lowgemm_experts *e, const lowgemm_input *x) {
    if (!e->up.weights || !e->count || !holds(&b->ids, x->rows, e->used, sizeof *e->ids))
        return false;
    for (const Stack *stack = b->stacks; stack < b->stacks + MATRICES; stack++)
        if (!absent_or_floats(&stack->scales, e->count) ||
            !absent_or_floats(&stack->bias, stack->info.n))
            return false;
    const size_t choices = x->rows * e->used;
    const size_t n = b->stacks[e->down.weights ? DOWN : UP].info.n / e->count;
    const size_t item_bytes = x->type == LOWGEMM_F32 ? sizeof(float) : sizeof(uint16_t);
    return absent_or_floats(&b->mix, choices) &&
           holds(&b->x, x->rows, b->stacks[UP].info.k, item_bytes) &&
           holds(&b->y, e->mix ? x->rows : choices, n, item_bytes);
}

static PyObject *run(const Buffers *b, lowgemm_experts e, lowgemm_input x, size_t threads,
                     bool hosts_team) {
    e.up = describe(&b->stacks[UP]);
    e.gate = describe(&b->stacks[GATE]);
    e.down = describe(&b->stacks[DOWN]);
    e.ids = b->ids.buf;
    e.mix = b->mix.buf;
    x.data = b->x.buf;
    if (!lengths_fit(b, &e, &x))
        return PyErr_Format(PyExc_ValueError, "route: the buffers do not fit the experts");
    const lowgemm_output y = {.struct_size = sizeof y, .data = b->y.buf, .type = x.type};
    Watch watch;
    return none_or_raise(
        WATCHED(watch, threads, hosts_team, lowgemm_route_on(&e, &x, &y, &watch.executor)));
}

static void release(Buffers *b) {
    PyBuffer_Release(&b->x);
    PyBuffer_Release(&b->y);
    PyBuffer_Release(&b->ids);
    PyBuffer_Release(&b->mix);
    for (Stack *stack = b->stacks; stack < b->stacks + MATRICES; stack++) {
        PyBuffer_Release(&stack->scales);
        PyBuffer_Release(&stack->bias);
    }
}

PyObject *route_method(PyObject *Py_UNUSED(module), PyObject *args) {
    lowgemm_experts e = {.struct_size = sizeof e};
    lowgemm_input x = {.struct_size = sizeof x};
    Buffers b = {0};
    PyObject *up = NULL, *gate = NULL, *down = NULL;
    int fusion = 0, activation = 0, compute = 0, hosts_team = 0;
    size_t threads = 0;
    if (!PyArg_ParseTuple(args, "y*w*y*z*O&O&O&O&OOOiifffiO&|p", &b.x, &b.y, &b.ids, &b.mix,
                          as_size, &x.rows, as_size, &e.used, as_type, &x.type, as_size, &e.count,
                          &up, &gate, &down, &fusion, &activation, &e.alpha, &e.beta, &e.limit,
                          &compute, as_size, &threads, &hosts_team))
        return NULL;
    e.fusion = (lowgemm_fusion)fusion;
    e.activation = (lowgemm_activation)activation;
    x.compute = (lowgemm_compute)compute;

    const bool parsed = get_stack(up, &b.stacks[UP]) && get_stack(gate, &b.stacks[GATE]) &&
                        get_stack(down, &b.stacks[DOWN]);
    PyObject *result = parsed ? run(&b, e, x, threads, hosts_team) : NULL;
    release(&b);
    return result;
}
