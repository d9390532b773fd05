/* Starts jobs and shares their parts among threads: an executor's, or a host's stage by stage. */
#include "job/job.h"

#include "base/float_state.h"
#include "base/structs.h"
#include "platform/allocation.h"
#include "platform/threads.h"

enum { CHECK = -1, PARTS_PER_THREAD = 16 };

/* A thread pays from a few microseconds of work, and waking a pool takes longer still. */
#define WORK_PER_THREAD ((uint64_t)1 << 18)
#define WORK_PER_POOL ((uint64_t)1 << 20)
#define WORK_PER_EXTRA_PART ((uint64_t)1 << 22)

/* A multiple of the threads where the work allows, so that even a static split is even. */
size_t lowgemm_parts_for(uint64_t work, size_t most, size_t threads) {
    if (threads == 1) return 1;
    if (work / WORK_PER_THREAD < most) most = (size_t)(work / WORK_PER_THREAD);
    if (most <= threads) return larger(most, 1);
    uint64_t each = work / WORK_PER_EXTRA_PART / threads;
    size_t per_thread = each < PARTS_PER_THREAD ? (size_t)each : PARTS_PER_THREAD;
    return threads * larger(smaller(per_thread, most / threads), 1);
}

/* ---- Starting ---- */

static Job *job_in(void *scratch) {
    return (Job *)((uint8_t *)scratch + gap_to(scratch, LINE));
}

static size_t state_at(const Call *call) {
    return sizeof(Job) + round_up(call->operation->call_bytes, LINE);
}

static lowgemm_status measure(const Call *call, size_t rows, size_t threads, size_t *bytes) {
    const Operation *operation = call->operation;
    const uint64_t state =
        operation->scratch_bytes ? operation->scratch_bytes(call, rows, threads) : 0;
    if (state >= TOO_MANY_BYTES)
        return FAIL(LOWGEMM_INVALID, "rows: the scratch for so many overflows the address space");
    *bytes = LINE + state_at(call) + (size_t)state;
    return LOWGEMM_OK;
}

/* `threads` and `is_stoppable` are set already. */
static void start(Job *job, const Call *call, size_t first_row, size_t rows, bool is_checked) {
    job->call = call;
    job->state = (uint8_t *)job + state_at(call);
    job->first_row = first_row;
    job->rows = rows;
    job->is_checked = is_checked;
    job->stage_count = 0;
    atomic_init(&job->first_failure, SIZE_MAX);
    atomic_init(&job->is_halted, false);
    if (!is_checked) add_stage(job, CHECK, call->check_parts);
    call->operation->start(job);
}

/* ---- Running ---- */

/* Parts are taken in order, so the lowest that fails has been taken when any other does. */
static void check_share(Job *job, Part part) {
    if (job->call->operation->check(job->call, part.index, part.count) == LOWGEMM_OK) return;
    size_t first = job->first_failure;
    while (part.index < first &&
           !atomic_compare_exchange_weak(&job->first_failure, &first, part.index))
        continue;
    job->is_halted = true;
}

/* Messages are per thread, so this one repeats the check that failed. */
static lowgemm_status outcome(const Job *job) {
    if (!atomic_load(&job->is_halted)) return LOWGEMM_OK;
    const size_t part = job->first_failure;
    if (part == SIZE_MAX) return FAIL(LOWGEMM_STOPPED, "executor: should_stop ended the call");
    TRY(job->call->operation->check(job->call, part, job->call->check_parts));
    return FAIL(LOWGEMM_INVALID, "an input has changed during the call");
}

static bool goes_on(Job *job, const lowgemm_executor *polled) {
    if (atomic_load_explicit(&job->is_halted, memory_order_relaxed)) return false;
    if (!polled || !polled->should_stop) return true;
    if (polled->should_stop(polled->context)) job->is_halted = true;
    (void)enter_default_float_state(); /* which that code may have left */
    return !job->is_halted;
}

static void take_parts(Job *job, Stage *stage, size_t thread, const lowgemm_executor *polled) {
    void (*const run)(Job *, Part) = stage->kind == CHECK ? check_share : job->call->operation->run;
    Part part = {stage->kind, thread, stage->parts, thread, true};
    const bool pinned = stage->pinned;
    for (; (part.is_first || !pinned) && goes_on(job, polled); part.is_first = false) {
        if (!pinned)
            part.index = atomic_fetch_add_explicit(&stage->next_part, 1, memory_order_relaxed);
        if (part.index >= part.count) return;
        run(job, part);
    }
}

/* ---- The driver ---- */

static THREAD_LOCAL char this_thread; /* its address tells threads apart */

typedef struct {
    Job *job;
    Stage *stage;
    const lowgemm_executor *polled;
    const char *caller;
} Turn;

static void take_turn(void *argument, size_t thread) {
    const Turn *turn = argument;
    const bool polls = turn->polled && turn->caller == &this_thread;
    FloatState own = enter_default_float_state();
    take_parts(turn->job, turn->stage, thread, polls ? turn->polled : NULL);
    restore_float_state(own);
}

static lowgemm_status run_stages(Job *job, const lowgemm_executor *executor) {
    const lowgemm_executor *polled = job->is_stoppable ? executor : NULL;
    for (Stage *stage = job->stages; stage < job->stages + job->stage_count; stage++) {
        Turn turn = {job, stage, polled, polled ? &this_thread : NULL};
        if (job->threads == 1 || stage->parts <= 1)
            take_parts(job, stage, 0, polled);
        else if (goes_on(job, polled))
            executor->parallel_for(executor->context, job->threads, take_turn, &turn);
    }
    return outcome(job);
}

static lowgemm_status drive(const Call *call, const lowgemm_executor *executor) {
    const Operation *operation = call->operation;
    const bool is_checked = call->check_parts <= 1;
    if (is_checked) TRY(operation->check(call, 0, 1));
    if (!call->rows) return LOWGEMM_OK;
    const size_t threads = call->work < WORK_PER_POOL ? 1 : larger(executor->threads, 1);
    const size_t rows = operation->batch_rows ? operation->batch_rows(call, threads) : call->rows;
    size_t bytes;
    TRY(measure(call, rows, threads, &bytes));
    const Allocation scratch = lowgemm_allocate_scratch(bytes);
    if (!scratch.start) return FAIL(LOWGEMM_NO_MEMORY, "no memory for %zu bytes of scratch", bytes);
    Job *job = job_in(scratch.start);
    job->threads = threads;
    job->is_stoppable = executor->should_stop && call->work >= WORK_PER_POLL;
    lowgemm_status status = LOWGEMM_OK;
    for (size_t first = 0; first < call->rows && status == LOWGEMM_OK; first += rows) {
        start(job, call, first, smaller(rows, call->rows - first), is_checked || first);
        status = run_stages(job, executor);
    }
    lowgemm_release(scratch);
    return status;
}

lowgemm_status lowgemm_execute(const Call *call, const lowgemm_executor *executor) {
    lowgemm_executor own;
    TRY(READ_STRUCT("executor", executor, &own));
    if (own.threads > 1) {
        TRY(lowgemm_check_thread_count(own.threads));
        if (!own.parallel_for)
            return FAIL(LOWGEMM_INVALID,
                        "executor.parallel_for: expected one for %zu threads, "
                        "such as lowgemm_openmp gives",
                        own.threads);
    }
    FloatState caller = enter_default_float_state();
    const lowgemm_status status = drive(call, &own);
    restore_float_state(caller);
    return status;
}

/* ---- In a host's scratch ---- */

/* With the address in it, since a job holds pointers into its scratch. */
static uint64_t magic_of(const Job *job, const Operation *operation) {
    return (0x6c6f7767656d6d4aU * (uintptr_t)operation) ^ (uintptr_t)job;
}

lowgemm_status lowgemm_job_bytes(const Call *call, size_t threads, size_t *bytes) {
    TRY(check_pointer("scratch_bytes", bytes));
    TRY(lowgemm_check_thread_count(threads));
    FloatState caller = enter_default_float_state();
    const lowgemm_status status = measure(call, call->rows, threads, bytes);
    restore_float_state(caller);
    return status;
}

lowgemm_status lowgemm_prepare_job(Call *call, size_t threads, bool may_check_later, void *scratch,
                                   size_t scratch_bytes, size_t *stages) {
    TRY(check_pointer("stages", stages));
    TRY(lowgemm_job_bytes(call, threads, &call->scratch_bytes));
    TRY(check_scratch(scratch, scratch_bytes, call->scratch_bytes));
    call->scratch = scratch;
    const bool checks_now = !may_check_later || threads == 1 || call->check_parts <= 1;
    FloatState caller = enter_default_float_state();
    const lowgemm_status status = checks_now ? call->operation->check(call, 0, 1) : LOWGEMM_OK;
    if (status == LOWGEMM_OK) {
        Job *job = job_in(scratch);
        job->magic = magic_of(job, call->operation);
        job->threads = threads;
        job->is_stoppable = false;
        start(job, memcpy(job + 1, call, call->operation->call_bytes), 0, call->rows, checks_now);
        *stages = job->stage_count;
    }
    restore_float_state(caller);
    return status;
}

lowgemm_status lowgemm_find_job(const Operation *operation, void *scratch, size_t scratch_bytes,
                                Job **job) {
    TRY(check_scratch(scratch, scratch_bytes, LINE + sizeof(Job)));
    *job = job_in(scratch);
    if ((*job)->magic != magic_of(*job, operation))
        return FAIL(LOWGEMM_INVALID, "scratch: expected what %s wrote at this address",
                    operation->prepared_by);
    TRY(check_scratch(scratch, scratch_bytes, LINE + sizeof(Job) + operation->call_bytes));
    return check_scratch(scratch, scratch_bytes, (*job)->call->scratch_bytes);
}

lowgemm_status lowgemm_run_stage(Job *job, size_t stage, size_t thread) {
    if (stage >= job->stage_count)
        return FAIL(LOWGEMM_INVALID, "stage: expected 0 to %zu, got %zu", job->stage_count - 1,
                    stage);
    if (thread >= job->threads)
        return FAIL(LOWGEMM_INVALID, "thread: expected 0 to %zu, got %zu", job->threads - 1,
                    thread);
    take_turn(&(Turn){.job = job, .stage = &job->stages[stage]}, thread);
    return outcome(job);
}
