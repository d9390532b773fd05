/* A layer's work, in its scratch. The choices are sorted by expert into groups, and each group has
 * prepared rows of its own, so it is an ordinary product with some of a stack's columns.
 *
 *   COUNT     each slice of the rows counts its choices, and the last to finish forms the groups
 *   PREPARE   each row of x is seated, prepared once, and copied to the groups that it chose
 *   EXPAND    gate and up, into the hidden rows
 *   ACTIVATE  the hidden rows become down's prepared rows
 *   FINISH    the last matrix, into y
 *
 * With few rows, the start does the first two. With many small groups, one thread expands and
 * activates a whole group while it is in cache. With a weighted sum, FINISH is cut by columns, and
 * each part adds the groups in their order. Without down, FINISH activates what it has multiplied,
 * in a tile of the thread's own. */
#ifndef LOWGEMM_EXPERTS_ROUTING_H
#define LOWGEMM_EXPERTS_ROUTING_H

#include "experts/layer.h"

typedef enum { COUNT, PREPARE, EXPAND, ACTIVATE, FINISH, STEPS } Step;

typedef struct {
    size_t expert;
    size_t first, rows; /* among the sorted choices */
    size_t first_part[STEPS], parts[STEPS];
    uint8_t *prepared[MATRICES];
} Group;

/* Where a choice went. After COUNT alone, its expert and its place in the slice's share of it. */
typedef struct {
    uint32_t group, row;
} Seat;

#define NO_GROUP UINT32_MAX

/* An expert's groups follow each other, and all but the last are equally tall. */
typedef struct {
    uint32_t first_group, rows;
} Home;

typedef struct {
    ExpertLayer layer; /* with this batch's rows */
    size_t threads;

    size_t slices, slice_rows, counts_stride;
    uint32_t *counts; /* [slices][experts]; once all are in, those of the slices before */
    atomic_size_t counted;
    bool is_seated; /* by the start */

    Home *homes;
    Group *groups;
    size_t group_count, largest_group, seated;
    Seat *seats;                 /* [choices] */
    void **outputs;              /* for the sorted choices: a row of y, or of the sums */
    float *mix;                  /* likewise */
    uint8_t *prepared[MATRICES]; /* the next group's */
    float *hidden, *sums;
    size_t hidden_stride, sums_stride;

    bool expands_whole_groups; /* and so has no ACTIVATE */
    size_t parts[STEPS];
} Routing;

/* ---- plan.c ---- */

/* The size that so many of the layer's rows take. Lays them out in `routing`, unless NULL. */
uint64_t lowgemm_lay_out_routing(const ExpertLayer *layer, size_t rows, size_t threads,
                                 Routing *routing);

/* In multiply-adds. */
uint64_t lowgemm_expert_work(const ExpertLayer *layer, Matrix matrix, size_t rows);

/* Decides the parts, once there are groups. */
void lowgemm_cut_steps(const Job *job);

/* ---- sort.c ---- */

/* Where there are hidden rows, a group is no taller than a task. That bounds their memory. */
enum { GROUP_ROWS = TASK_TOTALS / 64 };

/* In floats: a task of gate's, and one of up's. */
enum { HIDDEN_TILE = 2 * TASK_TOTALS };

/* True for the last slice to finish, which has formed the groups. */
bool lowgemm_count_slice(Routing *routing, size_t slice);
void lowgemm_seat_row(const Routing *routing, size_t row);

/* ---- run.c ---- */

/* Of PREPARE or a later step. */
void lowgemm_run_expert_part(const Routing *routing, Part part);

/* ---- hidden.c ---- */

/* Leaves `width` results at the row's start. */
void lowgemm_activate_row(const ExpertLayer *layer, float *hidden, size_t width);

#endif
