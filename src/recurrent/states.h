/* What both recurrent operations check and look up. */
#ifndef LOWGEMM_RECURRENT_STATES_H
#define LOWGEMM_RECURRENT_STATES_H

#include "job/job.h"
#include "job/tensors.h"

/* Their strides and snapshots are resolved. */
typedef struct {
    lowgemm_states given;
    size_t sequences, tokens, floats;
} States;

/* As lowgemm_resolve_tensor(), for F32 with whole floats between its rows. */
lowgemm_status lowgemm_resolve_floats(const char *name, lowgemm_tensor *tensor);

/* The output that has the shape of `like`. */
lowgemm_status lowgemm_resolve_out(const lowgemm_tensor *like, const float *out,
                                   const size_t byte_strides[3], lowgemm_tensor *resolved);

lowgemm_status lowgemm_resolve_states(const lowgemm_states *given, const lowgemm_tensor *like,
                                      uint64_t floats, States *states);

/* Checks the states against each other, and all against `out`, the scratch and the inputs. */
lowgemm_status lowgemm_check_carried(const Call *call, const States *states, Buffer out,
                                     const Buffer *inputs, size_t count);

/* NULL for zeros. */
static inline const float *initial_state(const States *states, size_t sequence) {
    const lowgemm_states *s = &states->given;
    const size_t cell = s->initial_cells ? (size_t)s->initial_cells[sequence] : sequence;
    return s->initial ? s->initial + cell * s->initial_stride : NULL;
}

/* Where the state goes once so many tokens are done, or NULL. */
static inline float *snapshot_after(const States *states, size_t sequence, size_t done) {
    const lowgemm_states *s = &states->given;
    const size_t back = states->tokens - done;
    if (!s->final || back >= s->snapshots) return NULL;
    return s->final + back * s->snapshot_stride + sequence * s->final_stride;
}

static inline float *floats_at(const lowgemm_tensor *tensor, size_t sequence, size_t head,
                               size_t token) {
    return (float *)(void *)row_of(tensor, sequence, head, token);
}

#endif
