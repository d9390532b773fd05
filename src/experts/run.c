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

static void prepare_for_down(const Routing *r, const Group *group, size_t row, float *hidden) {
    const ExpertLayer *layer = &r->layer;
    lowgemm_activate_row(layer, hidden, layer->stacks[DOWN].weights->layout.k);
    const PreparedRow to = {product_of(layer, DOWN, group->expert, group->rows),
                            group->prepared[DOWN], row};
    lowgemm_prepare_row(&to, &(lowgemm_input){.rows = 1, .data = hidden}, 0, true);
}

static void activate_part(const Routing *r, size_t part, size_t parts) {
    const Group *group = r->groups;
    const size_t end = part_start(r->seated, part + 1, parts);
    for (size_t sorted = part_start(r->seated, part, parts); sorted < end; sorted++) {
        while (sorted >= group->first + group->rows) group++;
        prepare_for_down(r, group, sorted - group->first, r->hidden + sorted * r->hidden_stride);
    }
}

/* ---- Products ---- */

/* Some of an expert's outputs. */
typedef struct {
    size_t first, count;
} Columns;

/* `to` lacks only the expert's own numbers. */
static void multiply(const Routing *r, const Group *group, Matrix matrix, Columns columns,
                     lowgemm_output y, Target to, size_t part, size_t parts) {
    const lowgemm_stack *stack = &r->layer.stacks[matrix];
    Product product = product_of(&r->layer, matrix, group->expert, group->rows);
    product.first_column += columns.first;
    product.columns = columns.count;
    y.bias = stack->bias ? stack->bias + (product.first_column - to.first_column) : NULL;
    to.y = &y;
    to.scale = stack->scales ? stack->scales + group->expert : NULL;
    lowgemm_multiply_part(&product, group->prepared[matrix], &to, part, parts);
}

/* Whole panels, where there are enough of those. */
static Columns share_of_y(const Routing *r, size_t part, size_t parts) {
    const size_t width = columns_of_y(&r->layer), step = width >= 64 * r->threads ? 64 : STRIP;
    const size_t steps = divide_up(width, step);
    const size_t first = smaller(part_start(steps, part, parts) * step, width);
    return (Columns){first, smaller(part_start(steps, part + 1, parts) * step, width) - first};
}

/* A hidden row has the gate first. Whole groups reuse the thread's own rows. */
static void expand(const Routing *r, const Group *group, size_t thread, size_t part, size_t parts) {
    const size_t *widths = r->layer.widths, stride = r->hidden_stride;
    const size_t first = r->expands_whole_groups ? thread * r->largest_group : group->first;
    float *hidden = r->hidden + first * stride;
    if (widths[GATE])
        multiply(r, group, GATE, (Columns){0, widths[GATE]},
                 (lowgemm_output){.data = hidden, .stride = stride}, (Target){0}, part, parts);
    multiply(r, group, UP, (Columns){0, widths[UP]},
             (lowgemm_output){.data = hidden + widths[GATE], .stride = stride}, (Target){0}, part,
             parts);
    for (size_t row = 0; r->expands_whole_groups && row < group->rows; row++)
        prepare_for_down(r, group, row, hidden + row * stride);
}

static void finish_group(const Routing *r, const Group *group, size_t part, size_t parts) {
    const Matrix matrix = last_matrix(&r->layer);
    lowgemm_output y = r->layer.y;
    y.row_list = r->outputs;
    multiply(r, group, matrix, (Columns){0, r->layer.widths[matrix]}, y,
             (Target){.first_row = group->first}, part, parts);
}

/* From rows of floats, to y's type and range. */
static void write_rows(const Routing *r, Epilogue rows, Columns columns) {
    rows.terms = 1;
    rows.first_column = columns.first;
    rows.columns = columns.count;
    r->layer.stacks[UP].weights->tier->kernels->run_epilogue(&rows);
}

/* The tile's rows are laid out as hidden rows of so many columns are. */
static void finish_tile(const Routing *r, const Group *group, Columns columns, float *tile) {
    const ExpertLayer *layer = &r->layer;
    const size_t first = columns.first, count = columns.count, stride = 2 * round_up(count, STRIP);
    const lowgemm_output left = {.data = tile, .stride = stride};
    const lowgemm_output right = {.data = tile + count, .stride = stride};
    if (layer->fusion == LOWGEMM_INTERLEAVED) {
        multiply(r, group, UP, (Columns){2 * first, 2 * count}, left, (Target){0}, 0, 1);
    } else {
        const Columns up = {layer->fusion ? columns_of_y(layer) + first : first, count};
        multiply(r, group, layer->widths[GATE] ? GATE : UP, columns, left, (Target){0}, 0, 1);
        if (is_gated(layer)) multiply(r, group, UP, up, right, (Target){0}, 0, 1);
    }
    for (size_t row = 0; row < group->rows; row++) {
        float *hidden = tile + row * stride;
        lowgemm_activate_row(layer, hidden, count);
        memset(hidden + count, 0, (stride / 2 - count) * sizeof *hidden); /* for whole vectors */
    }
    lowgemm_output y = layer->y;
    y.row_list = r->outputs;
    write_rows(r,
               (Epilogue){.totals = tile,
                          .totals_stride = stride,
                          .y = &y,
                          .first_row = group->first,
                          .rows = group->rows},
               columns);
}

static void finish_activated(const Routing *r, const Group *group, Part part) {
    const Columns all = share_of_y(r, part.index, part.count);
    const size_t most = HIDDEN_TILE / 2 / group->rows / 64 * 64;
    for (size_t done = 0; done < all.count; done += most)
        finish_tile(r, group, (Columns){all.first + done, smaller(most, all.count - done)},
                    r->hidden + part.thread * HIDDEN_TILE);
}

static void sum_part(const Routing *r, size_t part, size_t parts) {
    const ExpertLayer *layer = &r->layer;
    const Columns columns = share_of_y(r, part, parts);
    if (!columns.count) return;
    float *sums = r->sums + columns.first;
    for (size_t row = 0; row < layer->x.rows; row++)
        memset(sums + row * r->sums_stride, 0, round_up(columns.count, STRIP) * sizeof *sums);
    for (const Group *group = r->groups; group < r->groups + r->group_count; group++)
        multiply(r, group, last_matrix(layer), columns, (lowgemm_output){.row_list = r->outputs},
                 (Target){.first_row = group->first, .first_column = columns.first, .mix = r->mix},
                 0, 1);
    write_rows(
        r,
        (Epilogue){
            .totals = sums, .totals_stride = r->sums_stride, .y = &layer->y, .rows = layer->x.rows},
        columns);
}

/* ---- Finding a part ---- */

static void run_group(const Routing *r, const Group *group, Part part) {
    if (part.kind == EXPAND)
        expand(r, group, part.thread, part.index, part.count);
    else if (!r->layer.widths[DOWN] && has_hidden_rows(&r->layer))
        finish_activated(r, group, part);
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
