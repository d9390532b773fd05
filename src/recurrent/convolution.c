/* The short causal convolution, as a job of one stage. A task takes a block of channels through all
 * tokens of some sequences. Its workspace holds, with a channel in each column,
 *
 *     a row for each tap's weights | the bias | a ring of the latest inputs | the sums
 */
#include "base/structs.h"
#include "kernels/tiers.h"
#include "recurrent/states.h"

enum { BLOCK = 512, USUAL_TAPS = 4, ROWS_AHEAD = 2, WORK_PER_CHANNEL = 64 };
_Static_assert(WIDEST_STRIP % GATING_STEP == 0, "a padded block is whole steps");

typedef struct {
    Call call;
    lowgemm_convolution given; /* with its strides resolved */
    lowgemm_tensor out;
    States states;
    size_t channels;
    const Kernels *kernels;
} Convolution;

typedef struct {
    size_t first, count, stride;
    float *weights, *ring, *sums;
} Block;

/* ---- A task ---- */

/* From each channel's few numbers to a row for each, and back. */
INLINE void spread_each(const float *restrict from, size_t each, const Block *block,
                        float *restrict rows) {
    for (size_t channel = 0; channel < block->count; channel++)
        for (size_t i = 0; i < each; i++)
            rows[i * block->stride + channel] = from[channel * each + i];
}

INLINE void collect_each(const float *const *rows, size_t each, size_t count, float *restrict to) {
    for (size_t channel = 0; channel < count; channel++)
        for (size_t i = 0; i < each; i++) to[channel * each + i] = rows[i][channel];
}

/* Zeros stand in for none. The usual counts get loops of their own. */
static void spread(const float *from, size_t each, const Block *block, float *rows) {
    if (!from || block->count < block->stride) memset(rows, 0, each * block->stride * sizeof *rows);
    if (!from) return;
    from += block->first * each;
    if (each == USUAL_TAPS)
        spread_each(from, USUAL_TAPS, block, rows);
    else if (each == USUAL_TAPS - 1)
        spread_each(from, USUAL_TAPS - 1, block, rows);
    else
        spread_each(from, each, block, rows);
}

static void keep_state(const float *const *rows, size_t kept, const Block *block, float *state) {
    if (state && kept == USUAL_TAPS - 1)
        collect_each(rows, USUAL_TAPS - 1, block->count, state + block->first * kept);
    else if (state)
        collect_each(rows, kept, block->count, state + block->first * kept);
}

/* A whole block of x is read where it lies, unless the outputs replace it. */
static void run_sequence(const Convolution *c, const Block *block, size_t sequence) {
    const size_t taps = c->given.taps, kept = taps - 1, stride = block->stride;
    const size_t bytes = block->count * sizeof(float);
    const bool is_whole = block->count == stride,
               copies = !is_whole || c->out.data == c->given.x.data;
    const Gating gating = {c->given.activation, 1, 0, float_from_bits(INFINITY_BITS)};
    const float *inputs[MOST_TAPS + 1];
    for (size_t i = 0; i < kept; i++) inputs[i] = block->ring + i * stride;
    spread(initial_state(&c->states, sequence), kept, block, block->ring);
    memset(block->ring + kept * stride + block->count, 0, stride * sizeof(float) - bytes);
    if (!c->states.tokens) keep_state(inputs, kept, block, snapshot_after(&c->states, sequence, 0));
    for (size_t t = 0; t < c->states.tokens; t++) {
        const float *x = floats_at(&c->given.x, sequence, 0, t) + block->first;
        float *out = floats_at(&c->out, sequence, 0, t) + block->first;
        const uintptr_t ahead[] = {(uintptr_t)x + ROWS_AHEAD * c->given.x.byte_strides[ROWS],
                                   (uintptr_t)out + ROWS_AHEAD * c->out.byte_strides[ROWS]};
        inputs[kept] = copies ? memcpy(block->ring + (t + kept) % taps * stride, x, bytes) : x;
        c->kernels->recurrence->convolve(inputs, block->weights, taps, stride, block->sums, ahead);
        c->kernels->activate(&gating, block->sums, NULL, is_whole ? out : block->sums, stride);
        if (!is_whole) memcpy(out, block->sums, bytes);
        for (size_t i = 0; i < kept; i++) inputs[i] = inputs[i + 1];
        keep_state(inputs, kept, block, snapshot_after(&c->states, sequence, t + 1));
    }
}

/* ---- The job ---- */

static size_t workspace_floats(const Convolution *c) {
    return (2 * c->given.taps + 2) * BLOCK;
}

static uint64_t state_bytes(const Call *call, size_t rows, size_t threads) {
    (void)rows;
    return (uint64_t)threads * workspace_floats((const Convolution *)call) * sizeof(float);
}

static void start(Job *job) {
    const uint64_t work = job->call->work;
    const size_t parts = lowgemm_parts_for(work, job->rows, job->threads);
    add_stage(job, 0, smaller(larger(parts, parts_to_poll(job, work)), job->rows));
}

/* The job's rows go through the sequences of one block, then those of the next. */
static void run(Job *job, Part part) {
    const Convolution *c = (const Convolution *)job->call;
    const size_t taps = c->given.taps, sequences = c->states.sequences;
    const size_t first = part_start(job->rows, part.index, part.count);
    Block block = {.weights = (float *)job->state + part.thread * workspace_floats(c)};
    for (size_t i = first; i < part_start(job->rows, part.index + 1, part.count); i++) {
        if (i == first || i % sequences == 0) {
            block.first = i / sequences * BLOCK;
            block.count = smaller(BLOCK, c->channels - block.first);
            block.stride = round_up(block.count, WIDEST_STRIP);
            block.ring = block.weights + (taps + 1) * block.stride;
            block.sums = block.ring + taps * block.stride;
            spread(c->given.weights, taps, &block, block.weights);
            spread(c->given.bias, 1, &block, block.weights + taps * block.stride);
        }
        run_sequence(c, &block, i % sequences);
    }
}

static lowgemm_status check_memory(const Call *call, size_t part, size_t parts) {
    (void)part, (void)parts;
    const Convolution *c = (const Convolution *)call;
    const lowgemm_tensor *x = &c->given.x;
    const size_t row_bytes = c->channels * sizeof(float);
    const bool is_in_place = x->data == c->out.data &&
                             !memcmp(x->byte_strides, c->out.byte_strides, sizeof x->byte_strides);
    const Buffer inputs[] = {{"weights", c->given.weights, c->given.taps * row_bytes},
                             {"bias", c->given.bias, c->given.bias ? row_bytes : 0},
                             buffer_of("x", x)};
    return lowgemm_check_carried(call, &c->states, buffer_of("out", &c->out), inputs,
                                 is_in_place ? 2 : 3);
}

static const Operation CONVOLUTION = {"lowgemm_convolution_prepare",
                                      sizeof(Convolution),
                                      check_memory,
                                      NULL,
                                      state_bytes,
                                      start,
                                      run};

/* ---- The calls ---- */

static lowgemm_status describe(const lowgemm_convolution *convolution, Convolution *c) {
    const Tier *tier;
    lowgemm_convolution *given = &c->given;
    TRY(READ_STRUCT("convolution", convolution, given));
    if (given->taps < 1 || given->taps > MOST_TAPS)
        return FAIL(given->taps ? LOWGEMM_UNSUPPORTED : LOWGEMM_INVALID,
                    "taps: expected 1 to %d, got %zu", MOST_TAPS, given->taps);
    if ((unsigned)given->activation > LOWGEMM_RELU)
        return FAIL(LOWGEMM_INVALID, "activation: expected a lowgemm_activation, got %d",
                    (int)given->activation);
    TRY(lowgemm_resolve_floats("x", &given->x));
    TRY(lowgemm_check_axis("x", &given->x, HEADS, 1, false));
    c->channels = given->x.shape[COLUMNS];
    const uint64_t channels_in_all = (uint64_t)c->channels * larger(given->x.shape[BATCHES], 1);
    if (channels_in_all > MOST_TENSOR_ROWS / (MOST_TAPS * sizeof(float)))
        return FAIL(LOWGEMM_INVALID, "x: expected at most %zu channels in all sequences",
                    MOST_TENSOR_ROWS / (MOST_TAPS * sizeof(float)));
    TRY(lowgemm_resolve_out(&given->x, given->out, given->out_byte_strides, &c->out));
    TRY(lowgemm_resolve_states(&given->states, &given->x, (uint64_t)c->channels * (given->taps - 1),
                               &c->states));
    TRY(lowgemm_current_tier(&tier));
    c->kernels = tier->kernels;
    c->call = (Call){.operation = &CONVOLUTION,
                     .rows = c->states.sequences * divide_up(c->channels, BLOCK),
                     .work = WORK_PER_CHANNEL * channels_in_all * (c->states.tokens + given->taps)};
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_convolve_on(const lowgemm_convolution *convolution,
                                   const lowgemm_executor *executor) {
    Convolution c;
    TRY(describe(convolution, &c));
    return lowgemm_execute(&c.call, executor);
}

lowgemm_status lowgemm_convolution_bytes(const lowgemm_convolution *convolution, size_t threads,
                                         size_t *scratch_bytes) {
    Convolution c;
    TRY(describe(convolution, &c));
    return lowgemm_job_bytes(&c.call, threads, scratch_bytes);
}

lowgemm_status lowgemm_convolution_prepare(const lowgemm_convolution *convolution, size_t threads,
                                           void *scratch, size_t scratch_bytes) {
    Convolution c;
    size_t stages;
    TRY(describe(convolution, &c));
    return lowgemm_prepare_job(&c.call, threads, false, scratch, scratch_bytes, &stages);
}

lowgemm_status lowgemm_convolution_run(void *scratch, size_t scratch_bytes, size_t thread) {
    Job *job;
    TRY(lowgemm_find_job(&CONVOLUTION, scratch, scratch_bytes, &job));
    return lowgemm_run_stage(job, 0, thread);
}
