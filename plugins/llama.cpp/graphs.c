#include "graphs.h"

#include <stdatomic.h>

#include "budget.h"
#include "host.h"

/* Forks add an argument, which travels in a register whether or not it is there. */
typedef int (*Compute)(Backend *, Graph *, intptr_t);

static _Atomic(Compute) compute_as_host;
static Backend *(*init_as_host)(Device *, const char *);
static Buffer *(*allocate_as_host)(BufferType *, size_t);

static int graph_compute(Backend *backend, Graph *graph, intptr_t forks_argument) {
    budget_enter_graph();
    const int status = compute_as_host(backend, graph, forks_argument);
    budget_leave_graph();
    return status;
}

static Backend *init_backend(Device *device, const char *options) {
    Backend *backend = init_as_host(device, options);
    if (!backend) return NULL;
    Word *slot = words_of(backend) + host.graph_compute_slot;
    compute_as_host = (Compute)slot->function;
    slot->function = (Function)graph_compute;
    return backend;
}

static Buffer *alloc_buffer(BufferType *type, size_t bytes) {
    budget_before_allocation(bytes);
    return allocate_as_host(type, bytes);
}

void watch_graphs_and_buffers(void) {
    Word *device = words_of(host.device) + host.init_backend_slot;
    Word *type = words_of(ggml.backend_cpu_buffer_type()) + host.layout.type_slots[TYPE_ALLOCATE];
    init_as_host = (Backend * (*)(Device *, const char *)) device->function;
    allocate_as_host = (Buffer * (*)(BufferType *, size_t)) type->function;
    device->function = (Function)init_backend;
    type->function = (Function)alloc_buffer;
}
