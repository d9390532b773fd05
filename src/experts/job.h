/* A layer's work, in its scratch. The choices are sorted by expert into groups, and each group has
 * prepared rows of its own, so it is an ordinary product with some of a stack's columns.
 *
 *   PREPARE   each row of x is prepared once, and copied to the groups that chose it
 *   EXPAND    gate and up, into the hidden rows
 *   ACTIVATE  the hidden rows become down's prepared rows
 *   FINISH    the last matrix, into y
 *
 * With many small groups, one thread expands and activates a whole group while it is in cache.
 * With a weighted sum, FINISH is cut by columns, and each part adds the groups in their order. */
#ifndef LOWGEMM_EXPERTS_JOB_H
#define LOWGEMM_EXPERTS_JOB_H

#include <stdatomic.h>

#include "experts/layer.h"

typedef enum { PREPARE, EXPAND, ACTIVATE, FINISH, STAGES } Stage;

typedef struct {
    size_t expert;
    size_t first, rows; /* among the sorted choices */
    size_t filled;      /* of its rows, while they are being sorted */
    size_t parts[STAGES];
    uint8_t *prepared[MATRICES];
} Group;

/* Where a choice went. */
typedef struct {
    uint32_t group, row;
} Seat;

#define NO_GROUP UINT32_MAX

typedef struct {
    uint64_t magic; /* mixed with the address, since the job holds pointers into its scratch */
    size_t scratch_bytes, threads;
    ExpertLayer layer;

    Group *groups;
    size_t group_count, largest_group, seated;
    Seat *seats;    /* [choices] */
    void **outputs; /* for the sorted choices: a row of y, or of the sums */
    float *mix;     /* likewise */
    float *hidden, *sums;
    size_t hidden_stride, sums_stride;

    Stage stages[STAGES];
    size_t stage_count;
    bool expands_whole_groups; /* and so has no ACTIVATE */
    size_t parts[STAGES];
    struct {
        _Alignas(LINE) atomic_size_t part;
    } next[STAGES];
} ExpertJob;

/* ---- plan.c ---- */

lowgemm_status lowgemm_expert_job_bytes(const ExpertLayer *layer, size_t threads, size_t *bytes);

/* Where the job lies in its scratch. */
static inline ExpertJob *job_in(void *scratch) {
    return (ExpertJob *)((uint8_t *)scratch + gap_to(scratch, LINE));
}

/* Sorts the choices and cuts the stages into parts. */
void lowgemm_plan_expert_job(ExpertJob *job, const ExpertLayer *layer, size_t threads);

/* In multiply-adds, whatever the routing. */
uint64_t lowgemm_expert_work(const ExpertLayer *layer);

/* ---- run.c ---- */

/* Plans a job, and does a PREPARE that is too small to share. */
ExpertJob *lowgemm_start_expert_job(const ExpertLayer *layer, size_t threads, void *scratch);

/* Takes parts of the job's stage of that index until none is left. */
void lowgemm_run_expert_stage(ExpertJob *job, size_t index, size_t thread);

/* ---- hidden.c ---- */

/* Activates a hidden row in place, and prepares it as that row of the group's input to down. */
void lowgemm_activate_row(const ExpertLayer *layer, const Group *group, size_t row, float *hidden);

#endif
