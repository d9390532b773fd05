#include "graph/runner.h"

#include <stdlib.h>

#include "graph/schedule.h"
#include "os/launch.h"
#include "os/pointer_set.h"
#include "report/profile.h"
#include "report/status.h"
#include "weights/budget.h"

/* A pass may be many graphs, with a GPU or a callback. Some hosts build each at a new address. */
enum { PLACES = 256, MOST_NODES_BESIDE = 2048 };

struct Runner {
    ggml_backend *backend, *helper;
    ggml_threadpool *helpers_pool;
    GraphCompute compute_as_host;
    int log_level;
    Pass *pass;
    Schedule *kept[PLACES];
    size_t kept_nodes;
    char *memory;
    size_t memory_bytes;
};

/* ---- Kept plans ---- */

static size_t place_of(const ggml_cgraph *graph) {
    return hash_of_pointer(graph->nodes[0]) % PLACES;
}

static void drop(Runner *runner, size_t place) {
    if (runner->kept[place]) runner->kept_nodes -= runner->kept[place]->plan.snapshot.nodes;
    free_schedule(runner->kept[place]);
    runner->kept[place] = NULL;
}

static void drop_all(Runner *runner) {
    for (size_t place = 0; runner->kept_nodes; place++) drop(runner, place);
}

static Schedule *schedule_for(Runner *runner, const ggml_cgraph *graph) {
    const int asked = threads_of(runner->backend);
    const size_t threads = least(asked > 0 ? asked : 1, GGML_MAX_N_THREADS);
    const size_t place = place_of(graph);
    Schedule *schedule = runner->kept[place];
    const bool is_new = !schedule || !still_holds(&schedule->plan, graph, threads);
    if (is_new) {
        drop(runner, place);
        if (runner->kept_nodes > MOST_NODES_BESIDE) drop_all(runner);
        schedule = new_schedule(graph, threads, runner->log_level == LOG_PROFILE);
        runner->kept[place] = schedule;
        runner->kept_nodes += graph->n_nodes;
        if (runner->log_level >= LOG_PLANS)
            print_plan(schedule->plan.steps, schedule->plan.count, schedule->count);
    }
    if (runner->pass) count_graph(runner->pass, graph, schedule->plan.takers, is_new);
    return schedule;
}

/* ---- What steps run with ---- */

static bool reserve(Runner *runner, size_t bytes) {
    if (bytes <= runner->memory_bytes) return true;
    free(runner->memory);
    runner->memory = malloc(bytes);
    runner->memory_bytes = runner->memory ? bytes : 0;
    return runner->memory != NULL;
}

/* Without a pool of its own, it would make one for each run. One of a single thread starts none. */
static bool make_helper(Runner *runner) {
    Word options[256]; /* room for a ggml_threadpool_params */
    ggml.threadpool_params_init(options, 1);
    if (!runner->helpers_pool && !(runner->helpers_pool = ggml.threadpool_new(options)))
        return false;
    if (!(runner->helper = ggml.backend_cpu_init())) return false;
    ggml.backend_cpu_set_n_threads(runner->helper, 1);
    ggml.backend_cpu_set_threadpool(runner->helper, runner->helpers_pool);
    return true;
}

static int run_schedule(Runner *runner, Schedule *schedule, const ggml_cgraph *graph,
                        intptr_t forks_argument) {
    const Plan *plan = &schedule->plan;
    if (!reserve(runner, CACHE_LINE + plan->spare_bytes + plan->scratch_bytes) ||
        (!runner->helper && !make_helper(runner)))
        return GGML_STATUS_ALLOC_FAILED;
    char *spare = next_line(runner->memory);
    schedule->work = (Work){.graph = graph,
                            .helper = runner->helper,
                            .scratch = spare + plan->spare_bytes,
                            .spare = spare,
                            .threads = plan->threads};
    WholeGraph nodes = graph_like(graph, schedule->nodes, schedule->count);
    return runner->compute_as_host(runner->backend, &nodes.graph, forks_argument);
}

/* ---- Its life ---- */

Runner *new_runner(ggml_backend *backend, GraphCompute compute_as_host, bool is_quiet) {
    Runner *runner = allocate(1, sizeof *runner);
    runner->backend = backend;
    runner->compute_as_host = compute_as_host;
    runner->log_level = is_quiet ? LOG_NOTHING : log_level();
    if (runner->log_level >= LOG_LINES) runner->pass = new_pass();
    return runner;
}

void free_runner(Runner *runner) {
    if (runner->pass) free_pass(runner->pass);
    drop_all(runner);
    if (runner->helper) ggml.backend_free(runner->helper);
    if (runner->helpers_pool) ggml.threadpool_free(runner->helpers_pool);
    free(runner->memory);
    free(runner);
}

/* In some hosts, an abort can leave a node that only some of the threads have run. */
int run_graph(Runner *runner, ggml_cgraph *graph, intptr_t forks_argument) {
    if (graph->n_nodes <= 0) return runner->compute_as_host(runner->backend, graph, forks_argument);
    budget_enter_graph();
    const int status = run_schedule(runner, schedule_for(runner, graph), graph, forks_argument);
    budget_leave_graph();
    if (status != GGML_STATUS_SUCCESS) drop(runner, place_of(graph));
    return status;
}

bool has_taken(const Runner *runner, const ggml_cgraph *graph, int node) {
    const Schedule *schedule = runner->kept[place_of(graph)];
    return schedule && schedule->plan.takers[node];
}
