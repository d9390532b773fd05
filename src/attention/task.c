#include "attention/task.h"

#include "attention/cells.h"
#include "attention/visibility.h"

#include <float.h>

enum { MOST_WORKSPACE_BYTES = 900 * 1000 };

/* A bundle's rows: `rows` of each of its kv heads. Its slots number them head after head. */
typedef struct {
    Heads heads;
    size_t first_row, rows;
} Bundle;

typedef struct {
    Row *rows;
    Visibility *visibilities; /* [SPLIT_SHEETS][slots] */
    float *q, *q_steps, *slopes, *scores, *rescales, *transposed, *slab;
    Running running;
    uint8_t *totals; /* a Partial for each slot */
    uint8_t *padding[CACHES];
} Workspace;

typedef struct {
    const Problem *p;
    Bundle bundle;
    size_t slots;
    size_t end_key;
    Workspace w;
} Walk;

static size_t padded_size(size_t size) {
    return round_up(size, HEAD_STEP);
}

static size_t sums_per_row(const Problem *p) {
    return round_up(p->dv, SUM_STEP);
}

static void *take(uint8_t *memory, size_t *used, size_t bytes) {
    void *start = memory ? memory + *used : NULL;
    *used += round_up(bytes, LINE);
    return start;
}

/* Returns the bytes that it takes, also without `memory`. */
static size_t lay_out(const Problem *p, size_t most_rows, uint8_t *memory, Workspace *w) {
    const size_t slots = smaller(p->kv_heads * p->rows, most_rows), floats = slots * sizeof(float);
    const size_t room = SHEET * sizeof(float) * padded_size(larger(larger(p->d, p->dv), SHEET));
    size_t used = 0;
    w->rows = take(memory, &used, slots * sizeof(Row));
    w->visibilities = take(memory, &used, SPLIT_SHEETS * slots * sizeof(Visibility));
    w->q = take(memory, &used, floats * padded_size(p->d));
    w->q_steps = take(memory, &used, floats);
    w->slopes = take(memory, &used, floats);
    w->scores = take(memory, &used, floats * SHEET);
    w->rescales = take(memory, &used, floats);
    w->transposed = take(memory, &used, room);
    w->slab = take(memory, &used, room);
    w->running.maxima = take(memory, &used, floats);
    w->running.divisors = take(memory, &used, floats * DIVISOR_LANES);
    w->running.sums = take(memory, &used, floats * sums_per_row(p));
    w->totals = take(memory, &used, slots * partial_bytes(p));
    for (int cache = KEYS; cache < CACHES; cache++)
        w->padding[cache] = take(memory, &used, lowgemm_padding_bytes(p, cache));
    return used;
}

size_t lowgemm_most_rows(const Problem *p) {
    Workspace unused;
    size_t rows = p->kernel->most_rows;
    while (rows > ROW_UNIT && lay_out(p, rows, NULL, &unused) > MOST_WORKSPACE_BYTES)
        rows -= ROW_UNIT;
    return rows;
}

size_t lowgemm_workspace_bytes(const Problem *p) {
    Workspace unused;
    return lay_out(p, p->most_rows, NULL, &unused);
}

/* Later rows come first, because a causal mask gives them the most work. */
static Bundle bundle_at(const Problem *p, const Plan *plan, size_t index) {
    const size_t row_run = plan->row_runs - 1 - index % plan->row_runs;
    const size_t head_run = index / plan->row_runs % plan->head_runs;
    Bundle bundle = {.heads.batch = index / plan->row_runs / plan->head_runs,
                     .heads.first = head_run * plan->task_heads,
                     .first_row = row_run * plan->task_rows};
    bundle.heads.count = smaller(plan->task_heads, p->kv_heads - bundle.heads.first);
    bundle.rows = smaller(plan->task_rows, p->rows - bundle.first_row);
    return bundle;
}

static Row row_in_slot(const Problem *p, const Bundle *bundle, size_t slot) {
    const size_t kv_head = bundle->heads.first + slot / bundle->rows;
    const size_t row = bundle->first_row + slot % bundle->rows;
    return (Row){bundle->heads.batch, kv_head * p->group + row % p->group, row / p->group};
}

static Partial *shared_partial(const Problem *p, const Plan *plan, uint8_t *partials, Row row,
                               size_t split) {
    const size_t index = (row.batch * p->kv_heads * p->group + row.head) * p->queries + row.query;
    return (Partial *)(partials + (index * plan->splits + split) * partial_bytes(p));
}

static Partial *total_in_slot(const Walk *walk, size_t slot) {
    return (Partial *)(walk->w.totals + slot * partial_bytes(walk->p));
}

static const uint8_t *mask_row_of(const Problem *p, Row row) {
    return p->has_mask ? row_of(&p->given.mask, row.batch, row.head, row.query) : NULL;
}

/* How far back a slot lies that sees the same keys, or 0. */
static size_t twin_of(const Walk *walk, size_t slot) {
    const Row *rows = walk->w.rows;
    if (walk->p->has_mask && walk->p->given.mask.shape[HEADS] > 1) return 0;
    if (slot >= walk->bundle.rows) return walk->bundle.rows;
    return slot && rows[slot - 1].query == rows[slot].query;
}

static bool is_plainly_hidden(const Walk *walk, size_t first_key) {
    const Problem *p = walk->p;
    for (size_t slot = 0; slot < walk->slots && first_key < p->keys; slot++) {
        const Row row = walk->w.rows[slot];
        if (twin_of(walk, slot) || !causal_keys(p, row.query, first_key)) continue;
        if (!p->has_mask || !hides_split(p, mask_row_of(p, row), first_key)) return false;
    }
    return true;
}

/* Fills in the visibilities of a split, and the keys of each sheet that any row sees. It goes along
 * each row of the mask, and reads it once for all the heads that share it. */
static bool look_at_split(const Walk *walk, size_t first_key, uint64_t seen[SPLIT_SHEETS]) {
    const Problem *p = walk->p;
    const size_t slots = walk->slots;
    uint64_t present[SPLIT_SHEETS], any = 0;
    for (size_t b = 0; b < SPLIT_SHEETS; b++) {
        present[b] = present_keys(p, walk->bundle.heads.batch, first_key + b * SHEET);
        seen[b] = 0;
    }
    for (size_t slot = 0; slot < slots; slot++) {
        const Row row = walk->w.rows[slot];
        Visibility *visibilities = walk->w.visibilities + slot;
        const size_t back = twin_of(walk, slot);
        if (back) {
            for (size_t b = 0; b < SPLIT_SHEETS; b++)
                visibilities[b * slots] = (visibilities - back)[b * slots];
            continue;
        }
        const uint8_t *mask_row = mask_row_of(p, row);
        for (size_t b = 0; b < SPLIT_SHEETS; b++) {
            visibilities[b * slots] =
                visibility_of(p, row.query, mask_row, first_key + b * SHEET, present[b]);
            any |= seen[b] |= visibilities[b * slots].visible;
        }
    }
    return any != 0;
}

static size_t keys_up_to_last(uint64_t seen) {
    size_t keys = SHEET;
    while (!(seen >> (keys - 1) & 1)) keys--;
    return keys;
}

/* `next` is the sheet that will follow, or NULL. */
static void attend_heads(const Walk *walk, Sheet *sheet, const Offsets *now, const Offsets *next) {
    const Problem *p = walk->p;
    const Workspace *w = &walk->w;
    const Heads heads = walk->bundle.heads;
    const size_t query_bytes = p->kernel->round_queries ? query_words(p->d) * sizeof(int16_t)
                                                        : padded_size(p->d) * sizeof(float);
    for (size_t head = 0, slot = 0; head < heads.count; head++, slot += sheet->rows) {
        sheet->k = lowgemm_cells_of(p, KEYS, heads, head, now, w->padding[KEYS]);
        sheet->v = lowgemm_cells_of(p, VALUES, heads, head, now, w->padding[VALUES]);
        lowgemm_find_ahead(p, heads, head, now, next, sheet->ahead);
        sheet->q = (const uint8_t *)w->q + slot * query_bytes;
        sheet->q_steps = w->q_steps + slot;
        sheet->slopes = w->slopes + slot;
        sheet->running =
            (Running){w->running.maxima + slot, w->running.divisors + slot * DIVISOR_LANES,
                      w->running.sums + slot * sums_per_row(p)};
        p->kernel->attend(sheet);
        sheet->visibilities += sheet->rows;
    }
}

/* Leaves the split's softmax in the workspace's running one. False if no row sees any of it. */
static bool attend_split(const Walk *walk, size_t first_key) {
    const Problem *p = walk->p;
    const Workspace *w = &walk->w;
    uint64_t seen[SPLIT_SHEETS];
    if (is_plainly_hidden(walk, first_key) || !look_at_split(walk, first_key, seen)) return false;
    for (size_t slot = 0; slot < walk->slots; slot++) w->running.maxima[slot] = -FLT_MAX;
    memset(w->running.divisors, 0, walk->slots * DIVISOR_LANES * sizeof(float));
    memset(w->running.sums, 0, walk->slots * sums_per_row(p) * sizeof(float));

    Sheet sheet = {.rows = walk->bundle.rows,
                   .mask_type = p->given.mask.type,
                   .softcap = p->given.softcap,
                   .scores = w->scores,
                   .rescales = w->rescales,
                   .transposed = w->transposed,
                   .slab = w->slab};
    Offsets offsets[2];
    for (size_t b = 0, key = first_key; b < SPLIT_SHEETS; b++, key += SHEET) {
        if (!seen[b]) continue;
        Offsets *now = &offsets[b % 2], *next = &offsets[1 - b % 2];
        const bool goes_on = b + 1 < SPLIT_SHEETS ? seen[b + 1] != 0 : key + SHEET < walk->end_key;
        if (b == 0 || !seen[b - 1]) lowgemm_find_cells(p, walk->bundle.heads.batch, key, now);
        if (goes_on) lowgemm_find_cells(p, walk->bundle.heads.batch, key + SHEET, next);
        sheet.keys = keys_up_to_last(seen[b]);
        sheet.mask_cells = smaller(SHEET, p->keys - key);
        sheet.visibilities = w->visibilities + b * walk->slots;
        attend_heads(walk, &sheet, now, goes_on ? next : NULL);
    }
    return true;
}

static void merge_running(const Walk *walk, size_t slot, Partial *total) {
    const Running *running = &walk->w.running;
    const float *lanes = running->divisors + slot * DIVISOR_LANES;
    float quarters[4];
    for (size_t i = 0; i < 4; i++)
        quarters[i] = (lanes[i] + lanes[i + 4]) + (lanes[i + 8] + lanes[i + 12]);
    const float divisor = (quarters[0] + quarters[1]) + (quarters[2] + quarters[3]);
    lowgemm_merge_partial(walk->p, total, running->maxima[slot], divisor,
                          running->sums + slot * sums_per_row(walk->p));
}

void lowgemm_run_task(const Problem *p, const Plan *plan, size_t bundle, size_t split_run,
                      uint8_t *workspace, uint8_t *partials) {
    Walk walk = {.p = p, .bundle = bundle_at(p, plan, bundle)};
    const Workspace *w = &walk.w;
    const bool shared = plan->split_runs > 1;
    walk.slots = walk.bundle.heads.count * walk.bundle.rows;
    lay_out(p, p->most_rows, workspace, &walk.w);
    for (size_t slot = 0; slot < walk.slots; slot++) {
        const Row row = w->rows[slot] = row_in_slot(p, &walk.bundle, slot);
        lowgemm_scale_query(p, row, w->q + slot * padded_size(p->d));
        w->slopes[slot] = p->given.slopes ? p->given.slopes[row.head] : 1;
        if (!shared) lowgemm_clear_partial(p, total_in_slot(&walk, slot));
    }
    if (p->kernel->round_queries)
        p->kernel->round_queries(w->q, walk.slots, padded_size(p->d), p->given.k.type, w->q_steps);
    const size_t first = split_run * plan->task_splits;
    const size_t end = smaller(first + plan->task_splits, plan->splits);
    walk.end_key = smaller(end * SPLIT_KEYS, p->keys);
    for (size_t split = first; split < end; split++) {
        const bool seen = attend_split(&walk, split * SPLIT_KEYS);
        for (size_t slot = 0; slot < walk.slots && (seen || shared); slot++) {
            Partial *total = shared ? shared_partial(p, plan, partials, w->rows[slot], split)
                                    : total_in_slot(&walk, slot);
            if (shared) lowgemm_clear_partial(p, total);
            if (seen) merge_running(&walk, slot, total);
        }
    }
    for (size_t slot = 0; slot < walk.slots && !shared; slot++)
        lowgemm_write_row(p, w->rows[slot], total_in_slot(&walk, slot));
}

void lowgemm_merge_bundle(const Problem *p, const Plan *plan, size_t bundle, uint8_t *partials) {
    const Bundle rows = bundle_at(p, plan, bundle);
    for (size_t slot = 0; slot < rows.heads.count * rows.rows; slot++) {
        const Row row = row_in_slot(p, &rows, slot);
        Partial *total = shared_partial(p, plan, partials, row, 0);
        for (size_t split = 1; split < plan->splits; split++) {
            const Partial *next = shared_partial(p, plan, partials, row, split);
            lowgemm_merge_partial(p, total, next->max, next->divisor, next->sums);
        }
        lowgemm_write_row(p, row, total);
    }
}
