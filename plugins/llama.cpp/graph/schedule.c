#include "graph/schedule.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "os/threads.h"
#include "report/profile.h"

typedef struct Turn {
    ggml_tensor node; /* first, so that its kernel can find the rest */
    Schedule *schedule;
    const Step *step; /* or NULL, where a thread only goes on */
    size_t stage;
    const Step *next; /* to go on with, or NULL */
    atomic_int finished;
} Turn;

static const Step *end_of(const Schedule *schedule) {
    return schedule->plan.steps + schedule->plan.count;
}

static bool is_for_one_thread(const Step *step) {
    return step->operation && !step->stages;
}

/* ---- Running ---- */

/* The host may have fewer threads than it was asked for. */
static void run_stage(const Step *step, const Work *work, size_t stage, size_t thread,
                      size_t threads) {
    for (; thread < work->threads; thread += threads)
        step->operation->run(step, work, stage, thread);
}

/* The planned stages are the last ones. If there turn out to be more, the first run here. */
static void start(const Step *step, Work *work) {
    work->stages = step->operation->start ? step->operation->start(step, work) : 1;
    for (size_t stage = 0; stage + step->stages < work->stages; stage++)
        run_stage(step, work, stage, 0, 1);
}

static void time_step_before(Schedule *schedule, const Step *step) {
    if (!schedule->is_timed) return;
    const int64_t now = nanoseconds_now();
    if (step > schedule->plan.steps) profile_step(step - 1, now - schedule->clock);
    schedule->clock = now;
}

static void go_on(Schedule *schedule, const Step *step) {
    Work alone = schedule->work;
    alone.threads = 1;
    for (; time_step_before(schedule, step), step < end_of(schedule); step++) {
        if (!is_for_one_thread(step)) break;
        start(step, &alone);
    }
    if (step < end_of(schedule) && step->operation && step->operation->start)
        start(step, &schedule->work);
}

static void take_turn(ggml_tensor *node, const ggml_tensor *input, int thread, int threads,
                      void *argument) {
    (void)input, (void)argument;
    Turn *turn = (Turn *)node;
    const Step *step = turn->step;
    if (!step) {
        if (thread == 0) go_on(turn->schedule, turn->next);
        return;
    }
    const Work *work = &turn->schedule->work;
    const size_t stages = step->operation->start ? work->stages : 1;
    if (turn->stage + stages >= step->stages)
        run_stage(step, work, turn->stage + stages - step->stages, thread, threads);
    if (!turn->next || ++turn->finished < threads) return;
    atomic_store_explicit(&turn->finished, 0, memory_order_relaxed);
    go_on(turn->schedule, turn->next);
}

/* ---- Laying it out ---- */

static bool has_work_to_go_on_with(const Schedule *schedule, const Step *next) {
    return schedule->is_timed || (next < end_of(schedule) && next->operation &&
                                  (is_for_one_thread(next) || next->operation->start));
}

/* Without turns to fill in, it only counts them. */
static size_t lay_out(Schedule *schedule) {
    const ggml_tensor for_one = custom_node(take_turn, 1, NULL);
    const ggml_tensor for_all = custom_node(take_turn, GGML_N_TASKS_MAX, NULL);
    size_t turns = 0;
    for (size_t i = 0; i <= schedule->plan.count; i++) {
        const Step *next = schedule->plan.steps + i, *step = i ? next - 1 : NULL;
        const bool is_ours = step && step->operation;
        if (step && !is_ours && schedule->turns) schedule->nodes[schedule->count++] = *step->nodes;
        if (!has_work_to_go_on_with(schedule, next)) next = NULL;
        const size_t count = is_ours ? step->stages : next != NULL;
        for (size_t stage = 0; schedule->turns && stage < count; stage++) {
            Turn *turn = &schedule->turns[turns + stage];
            *turn = (Turn){.node = is_ours ? for_all : for_one,
                           .schedule = schedule,
                           .step = is_ours ? step : NULL,
                           .stage = stage,
                           .next = stage + 1 == count ? next : NULL};
            schedule->nodes[schedule->count++] = &turn->node;
        }
        turns += count;
    }
    return turns;
}

Schedule *new_schedule(const ggml_cgraph *graph, size_t threads, bool is_timed) {
    Schedule *schedule = allocate(1, sizeof *schedule);
    schedule->plan = make_plan(graph, threads, is_timed);
    schedule->is_timed = is_timed;
    const size_t turns = lay_out(schedule);
    schedule->turns = allocate(turns, sizeof(Turn));
    schedule->nodes = (ggml_tensor **)allocate(schedule->plan.count + turns, sizeof(void *));
    lay_out(schedule);
    return schedule;
}

void free_schedule(Schedule *schedule) {
    if (!schedule) return;
    free_plan(&schedule->plan);
    free(schedule->turns);
    free((void *)schedule->nodes);
    free(schedule);
}
