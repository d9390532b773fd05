#include "join/backends.h"

#include <stdlib.h>

#include "host/host.h"
#include "os/threads.h"

typedef void (*Free)(ggml_backend *);

typedef struct Hooked {
    struct Hooked *next;
    const ggml_backend *backend;
    Free free_as_host;
    Runner *runner;
} Hooked;

static Mutex mutex = UNLOCKED;
static Hooked *all_hooked;

static Hooked *find(const ggml_backend *backend, bool removes) {
    lock(&mutex);
    Hooked **link = &all_hooked;
    while ((*link)->backend != backend) link = &(*link)->next;
    Hooked *hooked = *link;
    if (removes) *link = hooked->next;
    unlock(&mutex);
    return hooked;
}

static int graph_compute(ggml_backend *backend, ggml_cgraph *graph, intptr_t forks_argument) {
    return run_graph(find(backend, false)->runner, graph, forks_argument);
}

static void free_backend(ggml_backend *backend) {
    Hooked *hooked = find(backend, true);
    free_runner(hooked->runner);
    hooked->free_as_host(backend);
    free(hooked);
}

/* The host's own plan would go round us. Ours is the graph alone, since a runner keeps plans. */
static void *plan_create(ggml_backend *backend, const ggml_cgraph *graph) {
    (void)backend;
    WholeGraph *copy = malloc(sizeof *copy);
    if (copy) *copy = graph_like(graph, graph->nodes, graph->n_nodes);
    return copy;
}

static int plan_compute(ggml_backend *backend, WholeGraph *copy) {
    return ggml.backend_graph_compute_async(backend, &copy->graph);
}

static void plan_free(ggml_backend *backend, WholeGraph *copy) {
    (void)backend;
    free(copy);
}

const Runner *hook_backend(ggml_backend *backend, bool is_quiet) {
    static const Function ours[BACKEND_METHODS] = {
        [BACKEND_FREE] = (Function)free_backend,
        [BACKEND_GRAPH_COMPUTE] = (Function)graph_compute,
        [BACKEND_PLAN_CREATE] = (Function)plan_create,
        [BACKEND_PLAN_COMPUTE] = (Function)plan_compute,
        [BACKEND_PLAN_FREE] = (Function)plan_free,
    };
    Word *words = words_of(backend);
    const int *slots = host.backend_slots;
    const GraphCompute compute = (GraphCompute)words[slots[BACKEND_GRAPH_COMPUTE]].function;
    Hooked *hooked = allocate(1, sizeof *hooked);
    *hooked = (Hooked){.backend = backend,
                       .free_as_host = (Free)words[slots[BACKEND_FREE]].function,
                       .runner = new_runner(backend, compute, is_quiet)};
    for (size_t i = 0; i < BACKEND_METHODS; i++) words[slots[i]].function = ours[i];
    lock(&mutex);
    hooked->next = all_hooked;
    all_hooked = hooked;
    unlock(&mutex);
    return hooked->runner;
}
