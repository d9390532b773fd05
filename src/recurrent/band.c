/* Takes a band of a state through its tokens, a chunk at a time. Each chunk's inputs are gathered
 * once, since a host's strides of many KiB would put them all in a few cache sets. */
#include "kernels/scalar/scalar.h"
#include "recurrent/rule.h"

enum { CHUNK = 16 };

/* ---- A token's factors. They are the same on every tier. ---- */

static float decay_of(float g) {
    const float most = 88; /* the exponent's field ends here */
    return g < LEAST_LOG_DECAY ? 0 : g > most ? INFINITY : exponential(false, g);
}

/* max(x, 0) + log(1 + e), with e = exp(-|x|), as 2 * atanh(z) for z = e / (2 + e) <= 1/3. */
static float softplus(float x) {
    static const float terms[] = {2.0f / 15, 2.0f / 13, 2.0f / 11, 2.0f / 9,
                                  2.0f / 7,  2.0f / 5,  2.0f / 3,  2};
    const float e = exponential(false, -fabsf(x)), z = e / (2 + e);
    float sum = 0;
    for (size_t i = 0; i < sizeof terms / sizeof *terms; i++) sum = sum * (z * z) + terms[i];
    return (x > 0 ? x : 0) + sum * z;
}

/* ---- The workspace ---- */

typedef struct {
    float *state, *values, *keys, *queries, *probes, *decays;
    float betas[CHUNK], least_keys[CHUNK];
    size_t d, stride; /* both padded */
} Room;

static size_t padded_size(const Rule *rule) {
    return round_up(rule->d, 2);
}

size_t lowgemm_band_floats(const Rule *rule, size_t columns) {
    const size_t d = padded_size(rule);
    return (d + CHUNK) * columns + d * CHUNK * 4;
}

static Room room_in(float *workspace, const Rule *rule, Band band) {
    Room room = {.d = padded_size(rule), .stride = round_up(band.columns, WIDEST_STRIP)};
    room.values = workspace;
    room.keys = room.values + CHUNK * room.stride;
    room.queries = room.keys + CHUNK * room.d;
    room.probes = room.queries + CHUNK * room.d;
    room.decays = room.probes + CHUNK * room.d;
    room.state = room.decays + CHUNK * room.d;
    return room;
}

static void copy_padded(float *to, const float *from, size_t count, size_t padded, float pad) {
    memcpy(to, from, count * sizeof *to);
    for (size_t i = count; i < padded; i++) to[i] = pad;
}

static float least_magnitude(const float *values, size_t count) {
    int32_t least = INFINITY_BITS; /* as integers, which compilers vectorize */
    for (size_t i = 0; i < count; i++) {
        const int32_t bits = (int32_t)(bits_of_float(values[i]) & MAGNITUDE_BITS);
        least = bits < least ? bits : least;
    }
    return float_from_bits((uint32_t)least);
}

static bool decays_each_row(const Rule *rule) {
    return rule->given.g.shape[COLUMNS] > 1;
}

static void gather_decays(const Rule *rule, Band band, size_t token, Room *room, size_t t) {
    const lowgemm_recurrence *r = &rule->given;
    const float *g = r->rates ? NULL : row_of(&r->g, band.sequence, band.head, token);
    const float *restrict k = room->keys + t * room->d;
    float *restrict probe = room->probes + t * room->d, *restrict row = room->decays + t * room->d;
    const size_t d = rule->d, probed = r->rule == LOWGEMM_DELTA_RULE ? room->d : 0;
    if (g && decays_each_row(rule)) {
        row[room->d - 1] = 0;
        for (size_t i = 0; i < d; i++) row[i] = decay_of(g[i]);
        for (size_t i = 0; i < probed; i++) probe[i] = row[i] * k[i];
    } else {
        const float decay = decay_of(g ? *g : r->rates[band.head] * room->betas[t]);
        room->decays[t] = decay;
        for (size_t i = 0; i < probed; i++) probe[i] = decay * k[i];
    }
}

/* Columns beyond the band get values of 1, which a kernel has no need to flush. */
static void gather(const Rule *rule, Band band, size_t first, size_t count, Room *room) {
    const lowgemm_recurrence *r = &rule->given;
    const size_t s = band.sequence, head = band.head, d = room->d;
    const size_t key_head =
        r->tiles_heads ? head % rule->key_heads : head / (rule->heads / rule->key_heads);
    for (size_t t = 0; t < count; t++) {
        copy_padded(room->keys + t * d, row_of(&r->k, s, key_head, first + t), rule->d, d, 0);
        copy_padded(room->queries + t * d, row_of(&r->q, s, key_head, first + t), rule->d, d, 0);
        copy_padded(room->values + t * room->stride,
                    row_of(&r->v, s, head, first + t) + band.first_column, band.columns,
                    room->stride, 1);
        room->betas[t] = *row_of(&r->beta, s, head, first + t);
    }
    for (size_t t = 0; r->softplus && t < count; t++) room->betas[t] = softplus(room->betas[t]);
    for (size_t t = 0; t < count; t++) {
        room->least_keys[t] = least_magnitude(room->keys + t * d, rule->d);
        gather_decays(rule, band, first + t, room, t);
    }
}

/* ---- Strips ---- */

static size_t offset_in_state(const Rule *rule, Band band) {
    const size_t column_stride = rule->given.keys_first ? 1 : rule->d;
    return band.head * rule->d * rule->dv + band.first_column * column_stride;
}

static void load_strip(const Rule *rule, Band strip, float *to) {
    const size_t width = rule->kernel->strip, d = rule->d;
    const float *from = initial_state(&rule->states, strip.sequence);
    if (!from || strip.columns < width || d % 2)
        memset(to, 0, padded_size(rule) * width * sizeof *to);
    if (!from) return;
    from += offset_in_state(rule, strip);
    if (!rule->given.keys_first) rule->kernel->transpose(from, d, to, width, strip.columns, d);
    for (size_t i = 0; rule->given.keys_first && i < d; i++)
        memcpy(to + i * width, from + i * rule->dv, strip.columns * sizeof *to);
}

static void store_strip(const Rule *rule, Band strip, const float *from, float *state) {
    const size_t width = rule->kernel->strip, d = rule->d;
    float *to = state + offset_in_state(rule, strip);
    if (!rule->given.keys_first) rule->kernel->transpose(from, width, to, d, d, strip.columns);
    for (size_t i = 0; rule->given.keys_first && i < d; i++)
        memcpy(to + i * rule->dv, from + i * width, strip.columns * sizeof *to);
}

/* The strip that follows this one in memory, if it is the same sequence's. */
static const float *next_strip(const Rule *rule, Band strip) {
    const float *state = initial_state(&rule->states, strip.sequence);
    const size_t floats = rule->kernel->strip * rule->d, at = offset_in_state(rule, strip) + floats;
    const bool is_there =
        state && !rule->given.keys_first && at + 2 * floats <= rule->states.floats;
    return is_there ? state + at : NULL;
}

/* With only one chunk, all strips pass through the same place. */
static void run_chunk(const Rule *rule, Band band, size_t first, size_t count, const Room *room) {
    const size_t width = rule->kernel->strip;
    float *snapshot = snapshot_after(&rule->states, band.sequence, first + count);
    Passage passage = {.d = room->d,
                       .tokens = count,
                       .keys = room->keys,
                       .queries = room->queries,
                       .probes = rule->given.rule == LOWGEMM_DELTA_RULE ? room->probes : NULL,
                       .decays = room->decays,
                       .decays_each_row = decays_each_row(rule),
                       .betas = room->betas,
                       .least_keys = room->least_keys,
                       .values_stride = room->stride,
                       .scale = rule->given.scale};
    for (size_t at = 0; at < band.columns; at += width) {
        const Band strip = {band.sequence, band.head, band.first_column + at,
                            smaller(width, band.columns - at)};
        passage.state = room->state + (count == rule->states.tokens ? 0 : at * room->d);
        passage.values = room->values + at;
        passage.ahead = first ? NULL : next_strip(rule, strip);
        if (!first) load_strip(rule, strip, passage.state);
        if (count) rule->kernel->advance(&passage);
        if (snapshot) store_strip(rule, strip, passage.state, snapshot);
    }
}

/* A chunk ends at each snapshot. */
void lowgemm_run_band(const Rule *rule, Band band, float *workspace) {
    const size_t tokens = rule->states.tokens, unbroken = tokens + 1 - rule->states.given.snapshots;
    Room room = room_in(workspace, rule, band);
    size_t first = 0;
    do {
        const size_t count = first < unbroken ? smaller(CHUNK, unbroken - first) : tokens > 0;
        gather(rule, band, first, count, &room);
        run_chunk(rule, band, first, count, &room);
        for (size_t t = 0; t < count; t++)
            memcpy(row_of(&rule->out, band.sequence, band.head, first + t) + band.first_column,
                   room.values + t * room.stride, band.columns * sizeof(float));
        first += count;
    } while (first < tokens);
}
