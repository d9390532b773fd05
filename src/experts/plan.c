/* Lays a job out in its scratch, sorts its choices, and decides its parts. */
#include "errors.h"
#include "experts/job.h"
#include "prepared.h"

enum {
    /* Where there are hidden rows, a group is no taller than a task. That bounds their memory. */
    GROUP_ROWS = TASK_TOTALS / 64,
    /* Whole groups balance well enough if each thread can have so many of the largest. */
    GROUPS_PER_THREAD = 4,
    SUM_PARTS_PER_THREAD = 4,
    FLOATS_PER_LINE = LINE / sizeof(float)
};

/* ---- The scratch ---- */

/* Offsets from the job's start. */
typedef struct {
    uint64_t counts, groups, seats, outputs, mix, hidden, sums, prepared[MATRICES], end;
} Rooms;

#define TOO_LARGE ((uint64_t)PTRDIFF_MAX - 2 * LINE)

static uint64_t add_room(Rooms *rooms, uint64_t count, uint64_t size) {
    const uint64_t start = rooms->end, end = start + (count * size + LINE - 1) / LINE * LINE;
    rooms->end = end < TOO_LARGE ? end : TOO_LARGE;
    return start;
}

/* An odd number of lines keeps the rows of a narrow part out of each other's cache sets. */
static size_t odd_lines(size_t floats) {
    return (divide_up(floats, FLOATS_PER_LINE) | 1) * FLOATS_PER_LINE;
}

static size_t hidden_stride(const ExpertLayer *layer) {
    return layer->widths[DOWN] ? odd_lines(layer->widths[UP] + layer->widths[GATE]) : 0;
}

static size_t sums_stride(const ExpertLayer *layer) {
    return odd_lines(layer->widths[last_matrix(layer)]);
}

static bool has_own_input(const ExpertLayer *layer, Matrix matrix) {
    return layer->widths[matrix] && input_of(layer, matrix) == matrix;
}

static Rooms plan_rooms(const ExpertLayer *layer, size_t threads) {
    const size_t choices = choices_of(layer);
    const size_t groups =
        smaller(choices, layer->count) + (layer->widths[DOWN] ? choices / GROUP_ROWS : 0);
    const size_t hidden_rows =
        layer->pinned ? choices : smaller(choices, threads * GROUPS_PER_THREAD * GROUP_ROWS);
    Rooms rooms = {0};
    add_room(&rooms, 1, sizeof(ExpertJob));
    rooms.counts = add_room(&rooms, layer->count, sizeof(uint32_t));
    rooms.groups = add_room(&rooms, groups, sizeof(Group));
    rooms.seats = add_room(&rooms, choices, sizeof(Seat));
    rooms.outputs = add_room(&rooms, choices, sizeof(void *));
    rooms.mix = add_room(&rooms, choices, sizeof(float));
    rooms.hidden = add_room(&rooms, hidden_rows, hidden_stride(layer) * sizeof(float));
    rooms.sums =
        add_room(&rooms, layer->mix ? layer->x.rows : 0, sums_stride(layer) * sizeof(float));
    for (Matrix matrix = UP; matrix < MATRICES; matrix++) {
        if (!has_own_input(layer, matrix)) continue;
        const Product none = product_of(layer, matrix, 0, 0);
        rooms.prepared[matrix] = add_room(&rooms, choices, lowgemm_prepared_row_bytes(&none));
        add_room(&rooms, groups, lowgemm_prepared_bytes(&none) + LINE);
    }
    return rooms;
}

lowgemm_status lowgemm_expert_job_bytes(const ExpertLayer *layer, size_t threads, size_t *bytes) {
    const uint64_t end = plan_rooms(layer, threads).end;
    if (end == TOO_LARGE)
        return FAIL(LOWGEMM_INVALID, "x.rows: scratch for %zu rows overflows the address space",
                    layer->x.rows);
    *bytes = (size_t)end + LINE;
    return LOWGEMM_OK;
}

/* ---- Sorting ---- */

static void add_group(ExpertJob *job, size_t expert, size_t rows, uint8_t *prepared[MATRICES]) {
    const ExpertLayer *layer = &job->layer;
    Group *group = &job->groups[job->group_count++];
    *group = (Group){.expert = expert, .first = job->seated, .rows = rows};
    for (Matrix matrix = UP; matrix < MATRICES; matrix++) {
        if (!layer->widths[matrix]) continue;
        group->prepared[matrix] =
            has_own_input(layer, matrix) ? prepared[matrix] : group->prepared[UP];
        if (!has_own_input(layer, matrix)) continue;
        const Product product = product_of(layer, matrix, expert, rows);
        prepared[matrix] += round_up((size_t)lowgemm_prepared_bytes(&product), LINE);
    }
    job->seated += rows;
    job->largest_group = larger(job->largest_group, rows);
}

/* Leaves each expert's first group in `counts`. */
static void form_groups(ExpertJob *job, uint32_t *counts, uint8_t *prepared[MATRICES]) {
    const ExpertLayer *layer = &job->layer;
    memset(counts, 0, layer->count * sizeof *counts);
    for (size_t i = 0; i < choices_of(layer); i++)
        if (layer->ids[i] >= 0) counts[layer->ids[i]]++;
    for (size_t expert = 0; expert < layer->count; expert++) {
        size_t left = counts[expert];
        if (!left) continue;
        counts[expert] = (uint32_t)job->group_count;
        const size_t pieces = layer->widths[DOWN] ? divide_up(left, GROUP_ROWS) : 1;
        const size_t rows = round_up(divide_up(left, pieces), ROW_STEP);
        for (; left; left -= smaller(left, rows))
            add_group(job, expert, smaller(left, rows), prepared);
    }
}

static void seat_choices(ExpertJob *job, uint32_t *open_groups) {
    const ExpertLayer *layer = &job->layer;
    for (size_t row = 0, choice = 0; row < layer->x.rows; row++)
        for (size_t slot = 0; slot < layer->used; slot++, choice++) {
            const int32_t id = layer->ids[choice];
            job->seats[choice] = (Seat){id < 0 ? NO_GROUP : open_groups[id], 0};
            if (id < 0) continue;
            Group *group = &job->groups[open_groups[id]];
            job->seats[choice].row = (uint32_t)group->filled;
            const size_t sorted = group->first + group->filled++;
            if (group->filled == group->rows) open_groups[id]++;
            job->outputs[sorted] =
                layer->mix ? job->sums + row * job->sums_stride : output_row(&layer->y, choice);
            if (layer->mix) job->mix[sorted] = layer->mix[choice];
        }
}

/* ---- Parts ---- */

static uint64_t work_of(const ExpertLayer *layer, Matrix matrix, size_t rows) {
    if (!layer->widths[matrix]) return 0;
    const Product product = product_of(layer, matrix, 0, rows);
    return lowgemm_multiply_work(&product);
}

uint64_t lowgemm_expert_work(const ExpertLayer *layer) {
    uint64_t work = 0;
    for (Matrix matrix = UP; matrix < MATRICES; matrix++)
        work += work_of(layer, matrix, choices_of(layer));
    return work;
}

/* Each group gets its share of the parts that all of the stage's work is worth. */
static void cut_groups(ExpertJob *job, Stage stage, Matrix matrix) {
    const ExpertLayer *layer = &job->layer;
    uint64_t total = 0;
    for (size_t i = 0; i < job->group_count; i++)
        total += work_of(layer, matrix, job->groups[i].rows);
    const uint64_t each = total / lowgemm_parts_for(total, SIZE_MAX, job->threads) + 1;
    const bool whole = stage == EXPAND && job->expands_whole_groups;
    for (Group *group = job->groups; group < job->groups + job->group_count; group++) {
        const Product product = product_of(layer, matrix, group->expert, group->rows);
        const size_t share = (size_t)((lowgemm_multiply_work(&product) + each / 2) / each);
        group->parts[stage] = whole || share <= 1
                                  ? 1
                                  : smaller(share, lowgemm_multiply_parts(&product, job->threads));
    }
}

static size_t preparing_parts(const ExpertJob *job, Matrix matrix, size_t most) {
    const Product product = product_of(&job->layer, matrix, 0, job->seated);
    return larger(smaller(lowgemm_prepare_parts(&product, job->threads), most), 1);
}

static void add_stage(ExpertJob *job, Stage stage) {
    job->stages[job->stage_count++] = stage;
}

static void cut_stages(ExpertJob *job) {
    const ExpertLayer *layer = &job->layer;
    const size_t threads = job->threads;
    job->parts[PREPARE] = preparing_parts(job, UP, layer->x.rows);
    if (job->parts[PREPARE] > 1) add_stage(job, PREPARE);
    if (layer->widths[DOWN]) {
        job->expands_whole_groups =
            threads == 1 ||
            (!layer->pinned && job->largest_group * GROUPS_PER_THREAD * threads <= job->seated);
        cut_groups(job, EXPAND, UP);
        add_stage(job, EXPAND);
        job->parts[ACTIVATE] = preparing_parts(job, DOWN, job->seated);
        if (!job->expands_whole_groups) add_stage(job, ACTIVATE);
    }
    if (layer->mix)
        job->parts[FINISH] = layer->pinned ? threads : threads * SUM_PARTS_PER_THREAD;
    else
        cut_groups(job, FINISH, last_matrix(layer));
    add_stage(job, FINISH);
}

void lowgemm_plan_expert_job(ExpertJob *job, const ExpertLayer *layer, size_t threads) {
    const Rooms rooms = plan_rooms(layer, threads);
    uint8_t *start = (uint8_t *)job, *prepared[MATRICES];
    for (Matrix matrix = UP; matrix < MATRICES; matrix++)
        prepared[matrix] = start + rooms.prepared[matrix];
    *job = (ExpertJob){.scratch_bytes = (size_t)rooms.end + LINE,
                       .threads = threads,
                       .layer = *layer,
                       .groups = (void *)(start + rooms.groups),
                       .seats = (void *)(start + rooms.seats),
                       .outputs = (void *)(start + rooms.outputs),
                       .mix = layer->mix ? (void *)(start + rooms.mix) : NULL,
                       .hidden = (void *)(start + rooms.hidden),
                       .sums = (void *)(start + rooms.sums),
                       .hidden_stride = hidden_stride(layer),
                       .sums_stride = sums_stride(layer)};
    uint32_t *counts = (void *)(start + rooms.counts);
    form_groups(job, counts, prepared);
    seat_choices(job, counts);
    cut_stages(job);
}
