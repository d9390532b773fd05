/* The one way in which an operation runs. A call is checked, sized and started as a job in scratch
 * memory. The job is a list of stages, and a stage is a count of parts that any threads take from a
 * counter. No thread waits inside a stage. The scratch holds
 *
 *     the Job | a copy of the call, if it must outlive the caller's | the operation's state
 */
#ifndef LOWGEMM_JOB_H
#define LOWGEMM_JOB_H

#include "base/numbers.h"

#include <stdatomic.h>

typedef struct Operation Operation;

/* The first member of an operation's arguments, once all that takes O(1) has been checked. */
typedef struct {
    const Operation *operation;
    size_t rows;         /* that batches may divide; without any there is nothing to do */
    uint64_t work;       /* in multiply-adds, or their time */
    size_t check_parts;  /* that `check` is worth */
    const void *scratch; /* NULL unless it is the caller's */
    size_t scratch_bytes;
} Call;

typedef struct {
    _Alignas(LINE) atomic_size_t next_part;
    size_t parts; /* an earlier stage may still set it */
    int kind;     /* the operation's own name for it, from 0 up */
    bool pinned;  /* it has a part for each thread, which that thread takes */
} Stage;

enum { MOST_STAGES = 6 };

typedef struct {
    uint64_t magic;
    const Call *call;
    void *state; /* on a line */
    size_t threads, stage_count;
    size_t first_row, rows; /* of this batch */
    bool is_checked;        /* or else `start` may not rely on the rows, which a stage checks */
    bool is_stoppable;
    atomic_size_t first_failure; /* among the parts of that stage, or SIZE_MAX */
    atomic_bool is_halted;
    Stage stages[MOST_STAGES];
} Job;

typedef struct {
    int kind;
    size_t index, count;
    size_t thread; /* no two parts with the same one run at once */
    bool is_first; /* of this thread in this stage */
} Part;

/* All of these run in the default float state. */
struct Operation {
    const char *prepared_by; /* for messages */
    size_t call_bytes;
    /* A share of the checks that grow with the rows. */
    lowgemm_status (*check)(const Call *call, size_t part, size_t parts);
    /* Optional. A call that brings no scratch goes in batches of rows, which bounds ours. */
    size_t (*batch_rows)(const Call *call, size_t threads);
    /* Optional. Of the state, for up to so many rows. From TOO_MANY_BYTES up it is refused. */
    uint64_t (*scratch_bytes)(const Call *call, size_t rows, size_t threads);
    /* Sets the state up and adds the stages, in a time that does not grow with the rows. */
    void (*start)(Job *job);
    void (*run)(Job *job, Part part);
};

#define TOO_MANY_BYTES ((uint64_t)PTRDIFF_MAX - 65536)
#define WORK_PER_POLL ((uint64_t)1 << 28) /* some milliseconds */
enum { ROWS_PER_CHECK = 4096 };

static inline Stage *add_stage(Job *job, int kind, size_t parts) {
    Stage *stage = &job->stages[job->stage_count++];
    *stage = (Stage){.kind = kind, .parts = parts};
    return stage;
}

/* The fewest with which a stop need not wait long. */
static inline size_t parts_to_poll(const Job *job, uint64_t work) {
    return job->is_stoppable ? (size_t)(work / WORK_PER_POLL) : 0;
}

/* How many parts, up to `most`, so much work is worth. */
size_t lowgemm_parts_for(uint64_t work, size_t most, size_t threads);

/* The whole call, in scratch from the heap. */
lowgemm_status lowgemm_execute(const Call *call, const lowgemm_executor *executor);

/* ---- In a host's scratch and on its threads ---- */

lowgemm_status lowgemm_job_bytes(const Call *call, size_t threads, size_t *bytes);

/* Unless it `may_check_later`, it checks all rows itself. */
lowgemm_status lowgemm_prepare_job(Call *call, size_t threads, bool may_check_later, void *scratch,
                                   size_t scratch_bytes, size_t *stages);
lowgemm_status lowgemm_find_job(const Operation *operation, void *scratch, size_t scratch_bytes,
                                Job **job);
lowgemm_status lowgemm_run_stage(Job *job, size_t stage, size_t thread);

#endif
