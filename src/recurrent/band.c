/* Takes a band of a state through its tokens, a chunk at a time. Each chunk's inputs are gathered
 * once, since a host's strides of many KiB would put them all in a few cache sets. */
#include "kernels/scalar/scalar.h"
#include "recurrent/rule.h"

enum { CHUNK = 16 };

/* ---- A token's factors. They are the same on every tier. ---- */

/* With masks, so that a row of them is vectorized. */
INLINE float decay_of(float g) {
    const float most = 88; /* the exponent's field ends here */
    float power;
    const float part = polynomial_part(false, g, &power);
    const uint32_t is_zero = 0U - (g < LEAST_LOG_DECAY), is_infinite = 0U - (g > most);
    return float_from_bits((bits_of_float(part * power + power) & ~(is_zero | is_infinite)) |
                           (INFINITY_BITS & is_infinite));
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

INLINE int32_t lesser_magnitude(int32_t least, float value) {
    const int32_t bits = (int32_t)(bits_of_float(value) & MAGNITUDE_BITS);
    return bits < least ? bits : least;
}

/* As integers, which compilers vectorize, and in four chains. */
static float least_magnitude(const float *values, size_t count) {
    const size_t quarter = count / 4;
    int32_t a = INFINITY_BITS, b = a, c = a, d = a;
    for (size_t i = 0; i < quarter; i++) {
        a = lesser_magnitude(a, values[i]);
        b = lesser_magnitude(b, values[i + quarter]);
        c = lesser_magnitude(c, values[i + 2 * quarter]);
        d = lesser_magnitude(d, values[i + 3 * quarter]);
    }
    for (size_t i = 4 * quarter; i < count; i++) a = lesser_magnitude(a, values[i]);
    a = a < b ? a : b, c = c < d ? c : d;
    return float_from_bits((uint32_t)(a < c ? a : c));
}

static bool decays_each_row(const Rule *rule) {
    return rule->given.g.shape[COLUMNS] > 1;
}

static size_t key_head_of(const Rule *rule, size_t head) {
    return rule->given.tiles_heads ? head % rule->key_heads
                                   : head / (rule->heads / rule->key_heads);
}

static void gather_decays(const Rule *rule, Band band, size_t token, Room *room, size_t t) {
    const lowgemm_recurrence *r = &rule->given;
    const float *g =
        r->rates ? r->rates + band.head : floats_at(&r->g, band.sequence, band.head, token);
    const float *restrict k = room->keys + t * room->d;
    float *restrict probe = room->probes + t * room->d, *restrict row = room->decays + t * room->d;
    const size_t d = rule->d, probed = r->rule == LOWGEMM_DELTA_RULE ? room->d : 0;
    if (decays_each_row(rule)) {
        row[room->d - 1] = 0;
        for (size_t i = 0; i < d; i++) row[i] = decay_of(g[i]);
        for (size_t i = 0; i < probed; i++) probe[i] = row[i] * k[i];
    } else {
        const float decay = decay_of(r->rates ? *g * room->betas[t] : *g);
        room->decays[t] = decay;
        for (size_t i = 0; i < probed; i++) probe[i] = decay * k[i];
    }
}

/* Columns beyond the band get values of 1, which a kernel has no need to flush. */
static void gather(const Rule *rule, Band band, size_t first, size_t count, Room *room) {
    const lowgemm_recurrence *r = &rule->given;
    const size_t s = band.sequence, head = band.head, d = room->d;
    const size_t key_head = key_head_of(rule, head);
    for (size_t t = 0; t < count; t++) {
        copy_padded(room->keys + t * d, floats_at(&r->k, s, key_head, first + t), rule->d, d, 0);
        copy_padded(room->queries + t * d, floats_at(&r->q, s, key_head, first + t), rule->d, d, 0);
        copy_padded(room->values + t * room->stride,
                    floats_at(&r->v, s, head, first + t) + band.first_column, band.columns,
                    room->stride, 1);
        room->betas[t] = *floats_at(&r->beta, s, head, first + t);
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

static Ahead rows_ahead(const lowgemm_tensor *tensor, Band band, size_t head, size_t next,
                        size_t d) {
    const size_t stride = tensor->byte_strides[ROWS];
    const float *row = floats_at(tensor, band.sequence, head, 0) + band.first_column;
    return (Ahead){(uintptr_t)row + next * stride, stride, band.columns * sizeof *row / d};
}

/* Two strips share the fetching of the next chunk. A single token fetches the next state. */
static void look_ahead(const Rule *rule, Band band, size_t at, size_t next, Passage *passage) {
    const lowgemm_recurrence *r = &rule->given;
    const size_t width = rule->kernel->strip, d = rule->d, half = width * sizeof(float) / 2;
    const float *state = initial_state(&rule->states, band.sequence);
    const Band keys = {band.sequence, key_head_of(rule, band.head), 0, d};
    const bool has_more = next < rule->states.tokens;
    Ahead *ahead = passage->ahead;
    if (has_more && at == 0) {
        ahead[0] = rows_ahead(&r->v, band, band.head, next, d);
        ahead[1] = rows_ahead(&rule->out, band, band.head, next, d);
    } else if (has_more && at == width) {
        ahead[0] = rows_ahead(&r->k, keys, keys.head, next, d);
        ahead[1] = rows_ahead(&r->q, keys, keys.head, next, d);
    } else if (state && !r->keys_first && next == passage->tokens) {
        const uintptr_t start =
            (uintptr_t)(state + offset_in_state(rule, band) + at * d) + 2 * half * d;
        ahead[0] = (Ahead){start, 0, half};
        ahead[1] = (Ahead){start + half * d, 0, half};
    } else {
        ahead[0] = ahead[1] = (Ahead){(uintptr_t)passage->state, 0, 0};
    }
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
        look_ahead(rule, band, at, first + count, &passage);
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
            memcpy(floats_at(&rule->out, band.sequence, band.head, first + t) + band.first_column,
                   room.values + t * room.stride, band.columns * sizeof(float));
        first += count;
    } while (first < tokens);
}
