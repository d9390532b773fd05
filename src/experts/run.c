/* The parts of each step, once the choices are sorted. */
#include "experts/routing.h"
#include "product/prepared.h"

/* ---- PREPARE and ACTIVATE, which are cut by rows ---- */

static PreparedRow row_at(const Routing *r, Matrix matrix, Seat seat) {
    const Group *group = &r->groups[seat.group];
    return (PreparedRow){product_of(&r->layer, matrix, group->expert, group->rows),
                         group->prepared[matrix], seat.row};
}

/* Groups differ in their kernels, so the first copy is arranged last. */
static void prepare_row(const Routing *r, Matrix matrix, size_t row) {
    const Seat *seat = r->seats + row * r->layer.used, *end = seat + r->layer.used;
    while (seat < end && seat->group == NO_GROUP) seat++;
    if (seat == end) return;
    const PreparedRow first = row_at(r, matrix, *seat++);
    lowgemm_prepare_row(&first, &r->layer.x, row, seat == end);
    if (seat == end) return;
    for (; seat < end; seat++) {
        if (seat->group == NO_GROUP) continue;
        const PreparedRow other = row_at(r, matrix, *seat);
        lowgemm_arrange_row(&other, &first);
    }
    lowgemm_arrange_row(&first, &first);
}

static void prepare_part(const Routing *r, size_t part, size_t parts) {
    const ExpertLayer *layer = &r->layer;
    const size_t end = part_start(layer->x.rows, part + 1, parts);
    for (size_t row = part_start(layer->x.rows, part, parts); row < end; row++) {
        if (!r->is_seated) lowgemm_seat_row(r, row);
        prepare_row(r, UP, row);
        if (has_own_input(layer, GATE)) prepare_row(r, GATE, row);
    }
}

static void activate_part(const Routing *r, size_t part, size_t parts) {
    const Group *group = r->groups;
    const size_t end = part_start(r->seated, part + 1, parts);
    for (size_t sorted = part_start(r->seated, part, parts); sorted < end; sorted++) {
        while (sorted >= group->first + group->rows) group++;
        lowgemm_activate_row(&r->layer, group, sorted - group->first,
                             r->hidden + sorted * r->hidden_stride);
    }
}

/* ---- Products ---- */

/* Some of an expert's columns. `to` lacks only the expert's own numbers. */
static void multiply(const Routing *r, const Group *group, Matrix matrix, size_t columns,
                     lowgemm_output y, Target to, size_t part, size_t parts) {
    const lowgemm_stack *stack = &r->layer.stacks[matrix];
    Product product = product_of(&r->layer, matrix, group->expert, group->rows);
    y.bias = stack->bias ? stack->bias + product.first_column : NULL;
    to.y = &y;
    to.scale = stack->scales ? stack->scales + group->expert : NULL;
    product.first_column += to.first_column;
    product.columns = columns;
    lowgemm_multiply_part(&product, group->prepared[matrix], &to, part, parts);
}

/* A hidden row has the gate first. Whole groups reuse the thread's own rows. */
static void expand(const Routing *r, const Group *group, size_t thread, size_t part, size_t parts) {
    const size_t *widths = r->layer.widths, stride = r->hidden_stride;
    const size_t first = r->expands_whole_groups ? thread * r->largest_group : group->first;
    float *hidden = r->hidden + first * stride;
    if (widths[GATE])
        multiply(r, group, GATE, widths[GATE], (lowgemm_output){.data = hidden, .stride = stride},
                 (Target){0}, part, parts);
    multiply(r, group, UP, widths[UP],
             (lowgemm_output){.data = hidden + widths[GATE], .stride = stride}, (Target){0}, part,
             parts);
    for (size_t row = 0; r->expands_whole_groups && row < group->rows; row++)
        lowgemm_activate_row(&r->layer, group, row, hidden + row * stride);
}

static void finish_group(const Routing *r, const Group *group, size_t part, size_t parts) {
    const Matrix matrix = last_matrix(&r->layer);
    lowgemm_output y = r->layer.y;
    y.row_list = r->outputs;
    multiply(r, group, matrix, r->layer.widths[matrix], y, (Target){.first_row = group->first},
             part, parts);
}

/* Parts are whole panels where there are enough of those. */
static void sum_part(const Routing *r, size_t part, size_t parts) {
    const ExpertLayer *layer = &r->layer;
    const Matrix matrix = last_matrix(layer);
    const size_t width = layer->widths[matrix], step = width >= 64 * r->threads ? 64 : STRIP;
    const size_t steps = divide_up(width, step), first = part_start(steps, part, parts) * step;
    const size_t end = smaller(part_start(steps, part + 1, parts) * step, width);
    if (first >= end) return;
    for (size_t row = 0; row < layer->x.rows; row++)
        memset(r->sums + row * r->sums_stride + first, 0,
               round_up(end - first, STRIP) * sizeof(float));
    for (const Group *group = r->groups; group < r->groups + r->group_count; group++)
        multiply(r, group, matrix, end - first, (lowgemm_output){.row_list = r->outputs},
                 (Target){.first_row = group->first, .first_column = first, .mix = r->mix}, 0, 1);
    layer->stacks[matrix].weights->tier->kernels->run_epilogue(
        &(Epilogue){.totals = r->sums + first,
                    .totals_stride = r->sums_stride,
                    .terms = 1,
                    .y = &layer->y,
                    .rows = layer->x.rows,
                    .first_column = first,
                    .columns = end - first});
}

/* ---- Finding a part ---- */

static void run_group(const Routing *r, const Group *group, Part part) {
    if (part.kind == EXPAND)
        expand(r, group, part.thread, part.index, part.count);
    else
        finish_group(r, group, part.index, part.count);
}

/* The parts are numbered through all the groups. A pinned one has its share of each. */
static void run_among_groups(const Routing *r, Part part) {
    const Group *group = r->groups;
    if (r->layer.pinned) {
        for (; group < r->groups + r->group_count; group++) run_group(r, group, part);
        return;
    }
    for (size_t left = r->group_count; left > 1; left -= left / 2)
        if (group[left / 2].first_part[part.kind] <= part.index) group += left / 2;
    part.index -= group->first_part[part.kind];
    part.count = group->parts[part.kind];
    run_group(r, group, part);
}

void lowgemm_run_expert_part(const Routing *r, Part part) {
    if (part.kind == PREPARE)
        prepare_part(r, part.index, part.count);
    else if (part.kind == ACTIVATE)
        activate_part(r, part.index, part.count);
    else if (part.kind == FINISH && r->mix)
        sum_part(r, part.index, part.count);
    else
        run_among_groups(r, part);
}
