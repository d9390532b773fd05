#include "recurrent/states.h"

#include "base/errors.h"

#define MOST_FLOATS ((uint64_t)PTRDIFF_MAX / 16)

lowgemm_status lowgemm_resolve_floats(const char *name, lowgemm_tensor *tensor) {
    if (tensor->type != LOWGEMM_F32)
        return FAIL(LOWGEMM_UNSUPPORTED, "%s: expected the type F32, got %d", name,
                    (int)tensor->type);
    TRY(lowgemm_resolve_tensor(name, tensor, false));
    for (int axis = BATCHES; axis <= ROWS; axis++)
        if (tensor->byte_strides[axis] % sizeof(float))
            return FAIL(LOWGEMM_INVALID, "%s: expected strides of whole floats, got %zu bytes",
                        name, tensor->byte_strides[axis]);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_resolve_out(const lowgemm_tensor *like, const float *out,
                                   const size_t byte_strides[3], lowgemm_tensor *resolved) {
    *resolved = *like;
    resolved->data = out;
    memcpy(resolved->byte_strides, byte_strides, sizeof resolved->byte_strides);
    TRY(lowgemm_resolve_floats("out", resolved));
    return lowgemm_check_rows_apart(resolved);
}

/* Returns in `extent` the floats from the first of `count` to the end of the last. */
static lowgemm_status resolve_stride(const char *name, size_t *stride, size_t count,
                                     size_t *extent) {
    if (!*stride) *stride = *extent;
    if (count > 1 && *stride < *extent)
        return FAIL(LOWGEMM_INVALID, "states.%s: expected 0 or at least %zu floats, got %zu", name,
                    *extent, *stride);
    if (count > 1 && *stride > MOST_FLOATS / count)
        return FAIL(LOWGEMM_INVALID, "states.%s: %zu times %zu floats overflow the address space",
                    name, count, *stride);
    *extent = count ? (count - 1) * *stride + *extent : 0;
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_resolve_states(const lowgemm_states *given, const lowgemm_tensor *like,
                                      uint64_t floats, States *states) {
    if (floats > MOST_FLOATS) return FAIL(LOWGEMM_INVALID, "states: one is too large");
    *states = (States){*given, like->shape[BATCHES], like->shape[ROWS], (size_t)floats};
    lowgemm_states *s = &states->given;
    if (s->snapshots > larger(states->tokens, 1))
        return FAIL(LOWGEMM_INVALID, "states.snapshots: expected at most the %zu tokens, got %zu",
                    states->tokens, s->snapshots);
    s->snapshots = larger(s->snapshots, 1);
    size_t initial = states->floats, final = states->floats;
    TRY(resolve_stride("initial_stride", &s->initial_stride, larger(s->cells, states->sequences),
                       &initial));
    TRY(resolve_stride("final_stride", &s->final_stride, states->sequences, &final));
    return resolve_stride("snapshot_stride", &s->snapshot_stride, s->snapshots, &final);
}

static lowgemm_status check_cells(const States *states) {
    const lowgemm_states *s = &states->given;
    if ((s->initial_cells || s->cells) && (!s->initial || !s->initial_cells))
        return FAIL(LOWGEMM_INVALID, "states: expected initial, initial_cells and cells together");
    if (s->snapshots > 1) TRY(check_pointer("states.final", s->final));
    for (size_t i = 0; s->initial_cells && i < states->sequences; i++)
        if (s->initial_cells[i] < 0 || (size_t)s->initial_cells[i] >= s->cells)
            return FAIL(LOWGEMM_INVALID,
                        "states.initial_cells[%zu]: expected one of %zu cells, got %ld", i,
                        s->cells, (long)s->initial_cells[i]);
    return LOWGEMM_OK;
}

/* Whether a final state is in the way of this one, other than the sequence's own in its place. */
static bool is_overwritten(const States *states, size_t sequence, const float *initial) {
    const lowgemm_states *s = &states->given;
    const size_t bytes = states->floats * sizeof(float), stride = s->final_stride * sizeof(float);
    for (size_t i = 0; i < s->snapshots; i++) {
        const uintptr_t first = (uintptr_t)(s->final + i * s->snapshot_stride);
        const uintptr_t start = (uintptr_t)initial, last = start + bytes - 1;
        if (last < first || start == first + sequence * stride) continue;
        const size_t nearest = smaller((last - first) / stride, states->sequences - 1);
        if (start < first + nearest * stride + bytes) return true;
    }
    return false;
}

static lowgemm_status check_aligned(const Buffer *buffers, size_t count) {
    for (size_t i = 0; i < count; i++)
        if ((uintptr_t)buffers[i].start % sizeof(float))
            return FAIL(LOWGEMM_INVALID, "%s: expected an address that is a multiple of 4",
                        buffers[i].name);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_check_carried(const Call *call, const States *states, Buffer out,
                                     const Buffer *inputs, size_t count) {
    enum { SCRATCH, OUT, FINAL, CELLS, INPUTS, MOST_INPUTS = 6 };
    const lowgemm_states *s = &states->given;
    const size_t sequences = states->floats ? states->sequences : 0;
    const size_t final_floats = (s->snapshots - 1) * s->snapshot_stride +
                                (sequences - 1) * s->final_stride + states->floats;
    Buffer all[INPUTS + MOST_INPUTS] = {
        {"scratch", call->scratch, call->scratch_bytes},
        out,
        {"states.final", s->final, s->final && sequences ? final_floats * sizeof(float) : 0},
        {"states.initial_cells", s->initial_cells,
         s->initial_cells ? states->sequences * sizeof(int32_t) : 0}};
    memcpy(all + INPUTS, inputs, count * sizeof *inputs);
    TRY(lowgemm_check_buffers(all, INPUTS + count, FINAL + 1));
    TRY(check_aligned(all + OUT, INPUTS + count - OUT));
    TRY(check_cells(states));
    for (size_t i = 0; s->initial && i < sequences; i++) {
        all[FINAL] =
            (Buffer){"states.initial", initial_state(states, i), states->floats * sizeof(float)};
        TRY(check_aligned(all + FINAL, 1));
        TRY(lowgemm_check_buffers(all, FINAL + 1, FINAL));
        if (s->final && is_overwritten(states, i, all[FINAL].start))
            return FAIL(LOWGEMM_INVALID,
                        "states.final: overlaps the initial state of sequence %zu, and is not its "
                        "own in the same place",
                        i);
    }
    return LOWGEMM_OK;
}
