/* Sorts the choices by expert, and within one keeps their order. */
#include "experts/routing.h"
#include "product/prepared.h"

static void add_group(Routing *routing, size_t expert, size_t rows) {
    const ExpertLayer *layer = &routing->layer;
    Group *group = &routing->groups[routing->group_count++];
    *group = (Group){.expert = expert, .first = routing->seated, .rows = rows};
    for (Matrix matrix = UP; matrix < MATRICES; matrix++) {
        group->prepared[matrix] = group->prepared[UP];
        if (!has_own_input(layer, matrix)) continue;
        const Product product = product_of(layer, matrix, expert, rows);
        group->prepared[matrix] = routing->prepared[matrix];
        routing->prepared[matrix] += round_up((size_t)lowgemm_prepared_bytes(&product), LINE);
    }
    routing->seated += rows;
    routing->largest_group = larger(routing->largest_group, rows);
}

static void form_groups(Routing *routing) {
    for (size_t expert = 0; expert < routing->layer.count; expert++) {
        size_t left = 0;
        for (size_t slice = 0; slice < routing->slices; slice++) {
            uint32_t *count = routing->counts + slice * routing->counts_stride + expert;
            left += *count;
            *count = (uint32_t)left - *count;
        }
        if (!left) continue;
        const size_t pieces = has_hidden_rows(&routing->layer) ? divide_up(left, GROUP_ROWS) : 1;
        const size_t rows = round_up(divide_up(left, pieces), ROW_STEP);
        routing->homes[expert] = (Home){(uint32_t)routing->group_count, (uint32_t)rows};
        for (; left; left -= smaller(left, rows)) add_group(routing, expert, smaller(left, rows));
    }
}

bool lowgemm_count_slice(Routing *routing, size_t slice) {
    const ExpertLayer *layer = &routing->layer;
    uint32_t *counts = routing->counts + slice * routing->counts_stride;
    const size_t each = routing->slice_rows * layer->used;
    const size_t end = smaller((slice + 1) * each, choices_of(layer));
    memset(counts, 0, layer->count * sizeof *counts);
    for (size_t choice = slice * each; choice < end; choice++) {
        const int32_t id = layer->ids[choice];
        routing->seats[choice] = id < 0 ? (Seat){NO_GROUP, 0} : (Seat){(uint32_t)id, counts[id]++};
    }
    if (++routing->counted < routing->slices) return false;
    form_groups(routing);
    return true;
}

void lowgemm_seat_row(const Routing *routing, size_t row) {
    const ExpertLayer *layer = &routing->layer;
    const uint32_t *before = routing->counts + row / routing->slice_rows * routing->counts_stride;
    for (size_t choice = row * layer->used; choice < (row + 1) * layer->used; choice++) {
        Seat *seat = &routing->seats[choice];
        if (seat->group == NO_GROUP) continue;
        const Home home = routing->homes[seat->group];
        const uint32_t place = before[seat->group] + seat->row;
        *seat = (Seat){home.first_group + place / home.rows, place % home.rows};
        const size_t sorted = routing->groups[seat->group].first + seat->row;
        routing->outputs[sorted] =
            layer->mix ? routing->sums + row * routing->sums_stride : output_row(&layer->y, choice);
        if (layer->mix) routing->mix[sorted] = layer->mix[choice];
    }
}
