/* What a row of the table of operations is given, and what it makes: a step of a plan. */
#ifndef LOWGEMM_LLAMA_STEP_H
#define LOWGEMM_LLAMA_STEP_H

#include "host/packed.h"

/* One thread does so many elements in about the time that many would take with their barrier. */
enum { SMALL_ELEMENTS = 1 << 14 };

typedef struct Operation Operation;
typedef struct Borrowed Borrowed;

/* Where something waits for its turn: in the spare memory, or in another tensor's. */
typedef struct {
    bool is_used;
    size_t offset;
    const ggml_tensor *lodging;
} Parking;

/* What a step knows of one of its nodes. */
typedef struct {
    int index; /* in the graph */
    /* A hidden result is not written, or not all of it. A bystander is no part of the step, and is
     * listed only as a reader of one. */
    enum { WRITTEN, HIDDEN, BYSTANDER } role;
    const Matrices *matrices; /* read in the place of its first source */
    Parking parking;
} Member;

enum { MOST_JOINED = 24 };

typedef struct {
    const Operation *operation; /* NULL if the host runs the node as it is */
    ggml_tensor **nodes;
    Member *members;
    size_t count;
    size_t stages; /* on all threads, with a barrier after each; with none, one thread does it */
    size_t scratch_bytes;
} Step;

/* The planner's place in a graph. */
typedef struct {
    const ggml_cgraph *graph;
    int at;
    size_t threads;
    const Operation **takers; /* for each node; a step may take nodes that lie ahead */
    Parking *parkings;        /* for each node */
    size_t spare_bytes;       /* in use until the node `last_parked` */
    int last_parked;
    Borrowed *borrowed; /* the float matrices that steps read */
} Cursor;

/* What a step runs with. */
typedef struct {
    const ggml_cgraph *graph;
    ggml_backend *helper; /* the host's kernels on the calling thread */
    char *scratch, *spare;
    size_t threads;
    size_t stages; /* as `start` told */
} Work;

struct Operation {
    const char *name;
    const char *first_nodes; /* ggml's names of the operations that it can start at */
    /* Fills the step in if it takes the node at the cursor, and otherwise leaves the cursor as it
     * is. */
    bool (*match)(Cursor *cursor, Step *step);
    /* Optional. Runs on one thread once the inputs are ready, and tells the stages; default 1. */
    size_t (*start)(const Step *step, const Work *work);
    /* For each thread in [0, work->threads). They never wait for each other. */
    void (*run)(const Step *step, const Work *work, size_t stage, size_t thread);
    bool uses_hosts_kernels; /* and so neighbours can be one step */
};

static inline ggml_tensor *node_at(const Cursor *cursor, int index) {
    return cursor->graph->nodes[index];
}

static inline bool is_untaken(const Cursor *cursor, int index) {
    return !cursor->takers[index] && !cursor->parkings[index].is_used;
}

/* In the graph's order. A step that would have too many then fails are_hidden_results_unread(). */
static inline void take(const Cursor *cursor, Step *step, Member member) {
    if (step->count > MOST_JOINED) return;
    step->nodes[step->count] = node_at(cursor, member.index);
    step->members[step->count++] = member;
}

/* The node at the cursor, for a step that needs no `start`. */
static inline bool take_elementwise(const Cursor *cursor, Step *step, const Matrices *matrices) {
    take(cursor, step, (Member){.index = cursor->at, .matrices = matrices});
    step->stages = element_count(step->nodes[0]) > SMALL_ELEMENTS;
    return true;
}

static inline ggml_tensor *last_node(const Step *step) {
    return step->nodes[step->count - 1];
}

static inline int64_t share_start(int64_t count, const Work *work, size_t thread) {
    return count * (int64_t)thread / (int64_t)work->threads;
}

#endif
