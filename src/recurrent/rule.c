/* A recurrence as a job of one stage. Its scratch holds a workspace for each thread. */
#include "recurrent/rule.h"

#include "base/float_state.h"
#include "base/structs.h"
#include "kernels/tiers.h"

#include <math.h>

/* A band's state stays in L2. */
enum { MOST_BAND_FLOATS = 1 << 15, BANDS_PER_THREAD = 4, WORK_PER_ELEMENT = 16 };

/* ---- Checks ---- */

static lowgemm_status check_like(const char *name, lowgemm_tensor *tensor,
                                 const lowgemm_tensor *like, size_t heads) {
    TRY(lowgemm_resolve_floats(name, tensor));
    TRY(lowgemm_check_axis(name, tensor, BATCHES, like->shape[BATCHES], false));
    TRY(lowgemm_check_axis(name, tensor, HEADS, heads, false));
    return lowgemm_check_axis(name, tensor, ROWS, like->shape[ROWS], false);
}

static lowgemm_status check_shapes(Rule *rule) {
    lowgemm_recurrence *r = &rule->given;
    TRY(lowgemm_resolve_floats("v", &r->v));
    rule->heads = r->v.shape[HEADS];
    rule->dv = r->v.shape[COLUMNS];
    rule->key_heads = r->k.shape[HEADS];
    rule->d = r->k.shape[COLUMNS];
    TRY(lowgemm_check_head_size("v", rule->dv));
    TRY(lowgemm_check_head_size("k", rule->d));
    if (rule->key_heads ? rule->heads % rule->key_heads : rule->heads)
        return FAIL(LOWGEMM_INVALID, "k: expected a number of heads that divides v's %zu, got %zu",
                    rule->heads, rule->key_heads);
    if ((uint64_t)r->v.shape[BATCHES] * rule->heads > MOST_TENSOR_ROWS / MOST_HEAD_SIZE)
        return FAIL(LOWGEMM_INVALID, "v: expected at most %zu heads in all sequences",
                    MOST_TENSOR_ROWS / MOST_HEAD_SIZE);
    TRY(check_like("k", &r->k, &r->v, rule->key_heads));
    TRY(check_like("q", &r->q, &r->v, rule->key_heads));
    TRY(lowgemm_check_axis("q", &r->q, COLUMNS, rule->d, false));
    TRY(check_like("beta", &r->beta, &r->v, rule->heads));
    TRY(lowgemm_check_axis("beta", &r->beta, COLUMNS, 1, false));
    if (!r->rates) {
        TRY(check_like("g", &r->g, &r->v, rule->heads));
        TRY(lowgemm_check_axis("g", &r->g, COLUMNS, rule->d, true));
    } else if (r->g.data || r->g.shape[COLUMNS]) {
        return FAIL(LOWGEMM_INVALID, "g: expected none beside rates");
    }
    TRY(lowgemm_resolve_out(&r->v, r->out, r->out_byte_strides, &rule->out));
    return lowgemm_resolve_states(&r->states, &r->v, (uint64_t)rule->heads * rule->d * rule->dv,
                                  &rule->states);
}

static lowgemm_status check_options(lowgemm_recurrence *r, size_t d) {
    if ((unsigned)r->rule > LOWGEMM_SELECTIVE_SCAN)
        return FAIL(LOWGEMM_INVALID, "rule: expected a lowgemm_rule, got %d", (int)r->rule);
    if (!isfinite(r->scale))
        return FAIL(LOWGEMM_INVALID, "scale: expected a finite number, got %g", (double)r->scale);
    if (r->scale == 0) r->scale = r->rule == LOWGEMM_DELTA_RULE ? (float)(1 / sqrt((double)d)) : 1;
    return LOWGEMM_OK;
}

static lowgemm_status check_memory(const Call *call, size_t part, size_t parts) {
    (void)part, (void)parts;
    const Rule *rule = (const Rule *)call;
    const lowgemm_recurrence *r = &rule->given;
    const Buffer inputs[] = {buffer_of("q", &r->q), buffer_of("k", &r->k), buffer_of("v", &r->v),
                             buffer_of("beta", &r->beta),
                             r->rates ? (Buffer){"rates", r->rates, rule->heads * sizeof(float)}
                                      : buffer_of("g", &r->g)};
    return lowgemm_check_carried(call, &rule->states, buffer_of("out", &rule->out), inputs,
                                 sizeof inputs / sizeof *inputs);
}

/* ---- The job ---- */

/* Each band of a head gathers its keys again, so heads are cut only for a reason. */
static size_t band_columns(const Rule *rule, size_t threads) {
    const size_t wanted = threads > 1 ? BANDS_PER_THREAD * threads : 1;
    const size_t bands = larger(divide_up(wanted, larger(rule->call.rows, 1)),
                                divide_up(rule->d * rule->dv, MOST_BAND_FLOATS));
    return round_up(divide_up(rule->dv, bands), WIDEST_STRIP);
}

static size_t workspace_bytes(const Rule *rule, size_t threads) {
    return round_up(lowgemm_band_floats(rule, band_columns(rule, threads)) * sizeof(float), LINE);
}

static uint64_t state_bytes(const Call *call, size_t rows, size_t threads) {
    (void)rows;
    return (uint64_t)threads * workspace_bytes((const Rule *)call, threads);
}

static size_t bands_a_head(const Rule *rule, size_t threads) {
    return divide_up(rule->dv, band_columns(rule, threads));
}

static void start(Job *job) {
    const Rule *rule = (const Rule *)job->call;
    const size_t bands = job->rows * bands_a_head(rule, job->threads);
    const size_t parts = lowgemm_parts_for(rule->call.work, bands, job->threads);
    add_stage(job, 0, smaller(larger(parts, parts_to_poll(job, rule->call.work)), bands));
}

/* A part's bands follow each other in memory. */
static void run(Job *job, Part part) {
    const Rule *rule = (const Rule *)job->call;
    const size_t columns = band_columns(rule, job->threads),
                 each = bands_a_head(rule, job->threads);
    const size_t end = part_start(job->rows * each, part.index + 1, part.count);
    uint8_t *workspace = (uint8_t *)job->state + part.thread * workspace_bytes(rule, job->threads);
    for (size_t i = part_start(job->rows * each, part.index, part.count); i < end; i++) {
        const size_t head = i / each, first = i % each * columns;
        const Band band = {head / rule->heads, head % rule->heads, first,
                           smaller(columns, rule->dv - first)};
        lowgemm_run_band(rule, band, (float *)workspace);
    }
}

static const Operation RECURRENCE = {
    "lowgemm_recurrence_prepare", sizeof(Rule), check_memory, NULL, state_bytes, start, run};

/* ---- The calls ---- */

static lowgemm_status check(const lowgemm_recurrence *recurrence, Rule *rule) {
    const Tier *tier;
    TRY(READ_STRUCT("recurrence", recurrence, &rule->given));
    TRY(check_shapes(rule));
    TRY(check_options(&rule->given, rule->d));
    TRY(lowgemm_current_tier(&tier));
    rule->kernel = tier->kernels->recurrence;
    const States *states = &rule->states;
    const double work = WORK_PER_ELEMENT * (double)states->sequences * (double)states->floats *
                        ((double)states->tokens + 2); /* with loading and storing */
    rule->call = (Call){.operation = &RECURRENCE,
                        .rows = states->sequences * rule->heads,
                        .work = (uint64_t)(work < 0x1p62 ? work : 0x1p62)};
    return LOWGEMM_OK;
}

static lowgemm_status describe(const lowgemm_recurrence *recurrence, Rule *rule) {
    FloatState caller = enter_default_float_state();
    const lowgemm_status status = check(recurrence, rule);
    restore_float_state(caller);
    return status;
}

lowgemm_status lowgemm_recur_on(const lowgemm_recurrence *recurrence,
                                const lowgemm_executor *executor) {
    Rule rule;
    TRY(describe(recurrence, &rule));
    return lowgemm_execute(&rule.call, executor);
}

lowgemm_status lowgemm_recurrence_bytes(const lowgemm_recurrence *recurrence, size_t threads,
                                        size_t *scratch_bytes) {
    Rule rule;
    TRY(describe(recurrence, &rule));
    return lowgemm_job_bytes(&rule.call, threads, scratch_bytes);
}

lowgemm_status lowgemm_recurrence_prepare(const lowgemm_recurrence *recurrence, size_t threads,
                                          void *scratch, size_t scratch_bytes) {
    Rule rule;
    size_t stages;
    TRY(describe(recurrence, &rule));
    return lowgemm_prepare_job(&rule.call, threads, false, scratch, scratch_bytes, &stages);
}

lowgemm_status lowgemm_recurrence_run(void *scratch, size_t scratch_bytes, size_t thread) {
    Job *job;
    TRY(lowgemm_find_job(&RECURRENCE, scratch, scratch_bytes, &job));
    return lowgemm_run_stage(job, 0, thread);
}
