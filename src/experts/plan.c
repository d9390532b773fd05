/* Lays a layer out in its scratch, and decides its parts. */
#include "experts/routing.h"
#include "product/prepared.h"

enum {
    /* Whole groups balance well enough if each thread can have so many of the largest. */
    GROUPS_PER_THREAD = 4,
    SUM_PARTS_PER_THREAD = 4,
    CHOICES_PER_SLICE = 2048, /* at least: fewer are sorted in the time of a barrier or two */
    FLOATS_PER_LINE = LINE / sizeof(float)
};

/* ---- The scratch ---- */

typedef struct {
    uint8_t *start; /* NULL to measure */
    uint64_t end;
} Rooms;

static void *add_room(Rooms *rooms, uint64_t count, uint64_t size) {
    const uint64_t start = rooms->end, end = start + (count * size + LINE - 1) / LINE * LINE;
    rooms->end = end < TOO_MANY_BYTES ? end : TOO_MANY_BYTES;
    return rooms->start ? rooms->start + start : NULL;
}

/* An odd number of lines keeps the rows of a narrow part out of each other's cache sets. */
static size_t odd_lines(size_t floats) {
    return (divide_up(floats, FLOATS_PER_LINE) | 1) * FLOATS_PER_LINE;
}

uint64_t lowgemm_lay_out_routing(const ExpertLayer *layer, size_t rows, size_t threads,
                                 Routing *routing) {
    const size_t *widths = layer->widths, choices = rows * layer->used;
    const size_t groups =
        smaller(choices, layer->count) + (has_hidden_rows(layer) ? choices / GROUP_ROWS : 0);
    const size_t hidden_rows =
        layer->pinned ? choices : smaller(choices, threads * GROUPS_PER_THREAD * GROUP_ROWS);
    Rooms rooms = {(uint8_t *)routing, 0};
    Routing unused, *r = routing ? routing : &unused;
    *r = (Routing){
        .layer = *layer,
        .threads = threads,
        .slices = larger(smaller(choices / larger(CHOICES_PER_SLICE, layer->count), threads), 1),
        .counts_stride = round_up(layer->count, LINE / sizeof(uint32_t)),
        .hidden_stride = widths[DOWN] ? odd_lines(widths[UP] + widths[GATE]) : 0,
        .sums_stride = odd_lines(widths[last_matrix(layer)])};
    r->layer.x.rows = rows;
    r->slice_rows = divide_up(rows, r->slices);
    add_room(&rooms, 1, sizeof(Routing));
    r->counts = add_room(&rooms, r->slices, r->counts_stride * sizeof(uint32_t));
    r->homes = add_room(&rooms, layer->count, sizeof(Home));
    r->groups = add_room(&rooms, groups, sizeof(Group));
    r->seats = add_room(&rooms, choices, sizeof(Seat));
    r->outputs = add_room(&rooms, choices, sizeof(void *));
    r->mix = layer->mix ? add_room(&rooms, choices, sizeof(float)) : NULL;
    r->hidden = widths[DOWN] || !has_hidden_rows(layer)
                    ? add_room(&rooms, hidden_rows, r->hidden_stride * sizeof(float))
                    : add_room(&rooms, threads, HIDDEN_TILE * sizeof(float));
    r->sums = add_room(&rooms, layer->mix ? rows : 0, r->sums_stride * sizeof(float));
    for (Matrix matrix = UP; matrix < MATRICES; matrix++) {
        if (!has_own_input(layer, matrix)) continue;
        const Product none = product_of(layer, matrix, 0, 0);
        r->prepared[matrix] = add_room(&rooms, choices, lowgemm_prepared_row_bytes(&none));
        add_room(&rooms, groups, lowgemm_prepared_bytes(&none) + LINE);
    }
    return rooms.end;
}

/* ---- Parts ---- */

uint64_t lowgemm_expert_work(const ExpertLayer *layer, Matrix matrix, size_t rows) {
    if (!layer->widths[matrix]) return 0;
    const Product product = product_of(layer, matrix, 0, rows);
    return lowgemm_multiply_work(&product);
}

/* Narrow parts are slower, so a stop may wait for some tens of milliseconds. */
static size_t parts_to_stop(const Job *job, uint64_t work) {
    return parts_to_poll(job, work / 16);
}

/* Each group gets its share of the parts that all of the step's work is worth. */
static void cut_groups(const Job *job, Step step, Matrix matrix) {
    Routing *r = job->state;
    const ExpertLayer *layer = &r->layer;
    uint64_t total = 0;
    for (size_t i = 0; i < r->group_count; i++)
        total += lowgemm_expert_work(layer, matrix, r->groups[i].rows);
    const uint64_t each = total / lowgemm_parts_for(total, SIZE_MAX, r->threads) + 1;
    const bool whole = step == EXPAND && r->expands_whole_groups;
    for (Group *group = r->groups; group < r->groups + r->group_count; group++) {
        const Product product = product_of(layer, matrix, group->expert, group->rows);
        const size_t share = (size_t)((lowgemm_multiply_work(&product) + each / 2) / each);
        group->first_part[step] = r->parts[step];
        group->parts[step] =
            whole || share <= 1 ? 1 : smaller(share, lowgemm_multiply_parts(&product, r->threads));
        if (!whole)
            group->parts[step] =
                larger(group->parts[step], parts_to_stop(job, lowgemm_multiply_work(&product)));
        r->parts[step] += group->parts[step];
    }
}

static size_t preparing_parts(const Routing *r, Matrix matrix, size_t most) {
    const Product product = product_of(&r->layer, matrix, 0, r->seated);
    return larger(smaller(lowgemm_prepare_parts(&product, r->threads), most), 1);
}

void lowgemm_cut_steps(const Job *job) {
    Routing *r = job->state;
    const ExpertLayer *layer = &r->layer;
    r->parts[PREPARE] = preparing_parts(r, UP, layer->x.rows);
    if (layer->widths[DOWN]) {
        r->expands_whole_groups =
            r->threads == 1 ||
            (!layer->pinned && r->largest_group * GROUPS_PER_THREAD * r->threads <= r->seated);
        cut_groups(job, EXPAND, UP);
        if (!r->expands_whole_groups) r->parts[ACTIVATE] = preparing_parts(r, DOWN, r->seated);
    }
    if (layer->mix)
        r->parts[FINISH] =
            larger(r->threads * SUM_PARTS_PER_THREAD,
                   parts_to_stop(job, lowgemm_expert_work(layer, last_matrix(layer), r->seated)));
    else
        cut_groups(job, FINISH, last_matrix(layer));
}
