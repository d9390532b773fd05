#include "samples/scene.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 32, POISON = 0xff };

typedef struct {
    const char *name;
    lowgemm_type type;
    unsigned block_bytes; /* or 0 */
    int lowest_code;      /* or with a minimum, 0 */
} CacheType;

static const CacheType CACHES[] = {
    {"f32", LOWGEMM_F32, 0, 0},           {"f16", LOWGEMM_F16, 0, 0},
    {"bf16", LOWGEMM_BF16, 0, 0},         {"Q8_0", LOWGEMM_Q8_0, 34, -128},
    {"Q4_0", LOWGEMM_Q4_0, 18, -8},       {"Q4_1", LOWGEMM_Q4_1, 20, 0},
    {"Q5_0", LOWGEMM_Q5_0, 22, -16},      {"Q5_1", LOWGEMM_Q5_1, 24, 0},
    {"IQ4_NL", LOWGEMM_IQ4_NL, 18, -127}, {"f8_e4m3", LOWGEMM_F8_E4M3, 0, 0}};
_Static_assert(COUNT(CACHES) == CACHE_TYPES, "a cache type is missing");

const char *cache_name(size_t index) {
    return index < COUNT(CACHES) ? CACHES[index].name : NULL;
}

lowgemm_type cache_type(size_t index) {
    return CACHES[index].type;
}

static const CacheType *about(lowgemm_type type) {
    const CacheType *cache = CACHES;
    while (cache->type != type) cache++;
    return cache;
}

bool has_blocks(lowgemm_type type) {
    return about(type)->block_bytes != 0;
}

static size_t row_bytes(lowgemm_type type, size_t columns) {
    if (has_blocks(type)) return columns / BLOCK * about(type)->block_bytes;
    return type == LOWGEMM_F8_E4M3 ? columns : columns * element_bytes(type);
}

static unsigned char *row_at(const lowgemm_tensor *tensor, size_t batch, size_t head, size_t row) {
    const size_t *shape = tensor->shape, *strides = tensor->byte_strides;
    return (unsigned char *)tensor->data + batch % shape[0] * strides[0] +
           head % shape[1] * strides[1] + row * strides[2];
}

static size_t bytes_of(const lowgemm_tensor *tensor) {
    return tensor->shape[0] * tensor->byte_strides[0];
}

static lowgemm_tensor place(Guarded *memory, lowgemm_type type, bool interleaved, size_t batches,
                            size_t heads, size_t rows, size_t columns) {
    const size_t bytes = row_bytes(type, columns);
    lowgemm_tensor tensor = {.shape = {batches, heads, rows, columns},
                             .byte_strides = {heads * rows * bytes,
                                              (interleaved ? 1 : rows) * bytes,
                                              (interleaved ? heads : 1) * bytes},
                             .type = type};
    tensor.data = guarded_place(memory, bytes_of(&tensor), true);
    return tensor;
}

static void fill_blocks(const CacheType *cache, unsigned char *data, size_t bytes, float extreme,
                        Random *random) {
    random_bytes(random, data, bytes);
    for (unsigned char *at = data; at < data + bytes; at += cache->block_bytes) {
        const float spread = random_normal(random);
        const float lowest = extreme != 0 ? extreme * (1 + spread / 64) : 3 * spread;
        if (extreme != 0) memset(at, cache->type == LOWGEMM_Q8_0 ? 0x80 : 0, cache->block_bytes);
        /* Beside a minimum, the codes reach as far to the other side. */
        const int codes = cache->lowest_code            ? cache->lowest_code
                          : cache->type == LOWGEMM_Q4_1 ? -8
                                                        : -16;
        store_element(LOWGEMM_F16, at, 0, lowest / (float)codes);
        if (!cache->lowest_code) store_element(LOWGEMM_F16, at, 1, lowest);
    }
}

/* Around 0 with a deviation of about 1, or else close to `extreme`, or as close as fp8 gets. */
static void fill(const lowgemm_tensor *tensor, float extreme, Random *random) {
    unsigned char *data = (unsigned char *)tensor->data;
    const size_t bytes = bytes_of(tensor);
    if (has_blocks(tensor->type))
        fill_blocks(about(tensor->type), data, bytes, extreme, random);
    else if (tensor->type == LOWGEMM_F8_E4M3)
        for (size_t i = 0; i < bytes; i++)
            data[i] =
                (unsigned char)(extreme != 0
                                    ? (extreme < 0 ? 0xc4 : 0x7e) - random_below(random, 2)
                                    : random_below(random, 0x44) | random_below(random, 2) << 7);
    else
        for (size_t i = 0; i < bytes / element_bytes(tensor->type); i++)
            store_element(tensor->type, data, i,
                          extreme != 0 ? extreme * (1 + random_normal(random) / 64)
                                       : 2 * random_normal(random));
}

static double f8_value(unsigned bits) {
    const int exponent = bits >> 3 & 15;
    const double magnitude = ldexp((bits & 7) + (exponent ? 8 : 0), (exponent ? exponent : 1) - 10);
    return bits & 0x80 ? -magnitude : magnitude;
}

static double code_at(const CacheType *cache, const unsigned char *block, size_t index) {
    static const int LEVELS[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                 1,    13,   25,  38,  53,  69,  89,  113};
    if (cache->type == LOWGEMM_Q8_0) return load_element(LOWGEMM_I8, block + 2, index);
    const unsigned char *nibbles = block + cache->block_bytes - 16;
    const int nibble = index < 16 ? nibbles[index] & 15 : nibbles[index - 16] >> 4;
    if (cache->type == LOWGEMM_IQ4_NL) return LEVELS[nibble];
    const bool has_five = cache->type == LOWGEMM_Q5_0 || cache->type == LOWGEMM_Q5_1;
    return cache->lowest_code + nibble +
           (has_five && (nibbles - 4)[index / 8] >> index % 8 & 1 ? 16 : 0);
}

static double element_at(const lowgemm_tensor *tensor, const unsigned char *row, size_t index) {
    const CacheType *cache = about(tensor->type);
    if (tensor->type == LOWGEMM_F8_E4M3) return f8_value(row[index]);
    if (!cache->block_bytes) return load_element(tensor->type, row, index);
    const unsigned char *block = row + index / BLOCK * cache->block_bytes;
    return code_at(cache, block, index % BLOCK) * load_element(LOWGEMM_F16, block, 0) +
           (cache->lowest_code ? 0 : load_element(LOWGEMM_F16, block, 1));
}

static bool is_unused(const Script *script, size_t key) {
    return key % 97 == 5 || key + 2 == script->keys;
}

static float mask_value(const Script *script, size_t query, size_t key, Random *random) {
    const size_t own = script->keys * (query + 1) / script->queries;
    if (is_unused(script, key)) return -INFINITY;
    if (script->mask == MASK_SCATTERED)
        return random_below(random, 4) && query != 1 ? 2 * random_normal(random) : -INFINITY;
    if (key >= own || (script->mask == MASK_WINDOW && own - key > 150)) return -INFINITY;
    return script->mask == MASK_ALIBI ? -(float)(own - 1 - key) : 0;
}

static size_t cell_of(const Script *script, size_t key) {
    return script->listed ? script->keys - 1 - key : key;
}

static void make_mask(Scene *scene, const Script *script, Random *random) {
    lowgemm_attention *a = &scene->attention;
    const bool own = script->mask == MASK_SCATTERED;
    a->mask = place(&scene->memory.mask, script->mask_type, false, own ? script->batches : 1,
                    own ? a->q.shape[1] : 1, script->queries, script->keys);
    for (size_t i = 0; i < bytes_of(&a->mask) / element_bytes(a->mask.type); i++)
        store_element(
            a->mask.type, (void *)a->mask.data, i,
            mask_value(script, i / script->keys % script->queries, i % script->keys, random));
    for (size_t key = 0; key < script->keys; key++)
        for (size_t i = 0; is_unused(script, key) && i < script->batches * script->kv_heads; i++)
            for (const lowgemm_tensor *cache = &a->k; cache; cache = cache == &a->k ? &a->v : NULL)
                memset(row_at(cache, i / script->kv_heads, i, cell_of(script, key)), POISON,
                       row_bytes(cache->type, cache->shape[3]));
}

static const float *per_head(Guarded *memory, size_t heads, float first, float step) {
    float *values = guarded_place(memory, heads * sizeof *values, true);
    for (size_t head = 0; head < heads; head++) values[head] = first + step * (float)(head % 8);
    return values;
}

static void list_cells(Scene *scene, const Script *script) {
    const size_t count = script->batches * script->keys;
    int32_t *cells = guarded_place(&scene->memory.cells, count * sizeof *cells, true);
    for (size_t i = 0; i < count; i++)
        cells[i] = i % 71 == 70 ? -1 : (int32_t)cell_of(script, i % script->keys);
    scene->attention.cells = cells;
    scene->attention.listed_keys = script->keys;
}

void scene_make(Scene *scene, const Script *script, Random *random) {
    const Script s = *script;
    const size_t heads = s.kv_heads * s.group;
    const bool mixed = s.interleaved;
    const lowgemm_tensor out =
        place(&scene->memory.out, s.out_type, mixed, s.batches, heads, s.queries, s.dv);
    lowgemm_attention *a = &scene->attention;
    *a = (lowgemm_attention){
        .struct_size = sizeof *a,
        .q = place(&scene->memory.q, s.q_type, mixed, s.batches, heads, s.queries, s.d),
        .k = place(&scene->memory.k, s.k_type, mixed, s.batches, s.kv_heads, s.keys, s.d),
        .v = place(&scene->memory.v, s.v_type, mixed, s.batches, s.kv_heads, s.keys, s.dv),
        .out = (void *)out.data,
        .out_type = s.out_type,
        .causal = s.causal,
        .softcap = s.softcap ? 5.0F : 0.0F};
    memcpy(a->out_byte_strides, out.byte_strides, sizeof out.byte_strides);
    scene->out_bytes = bytes_of(&out);
    memset(a->out, POISON, scene->out_bytes);
    fill(&a->q, s.extreme ? -3.0F : 0.0F, random);
    fill(&a->k, s.extreme ? -3.0F : 0.0F, random);
    fill(&a->v, s.extreme ? 60000.0F : 0.0F, random);
    if (s.mask != MASK_NONE) make_mask(scene, script, random);
    if (s.mask == MASK_ALIBI) a->slopes = per_head(&scene->memory.slopes, heads, 0.5F, -0.07F);
    if (s.sinks) a->sinks = per_head(&scene->memory.sinks, heads, 6, -2);
    if (s.listed) list_cells(scene, script);
}

void scene_free(Scene *scene) {
    Guarded *regions[] = {&scene->memory.q,     &scene->memory.k,      &scene->memory.v,
                          &scene->memory.mask,  &scene->memory.slopes, &scene->memory.sinks,
                          &scene->memory.cells, &scene->memory.out};
    for (size_t i = 0; i < COUNT(regions); i++) guarded_free(regions[i]);
}

/* ---- Results. Rows are numbered by batch, then head, then query. ---- */

typedef struct {
    size_t batch, head, query;
} Row;

static size_t row_count(const lowgemm_attention *a) {
    return a->q.shape[0] * a->q.shape[1] * a->q.shape[2];
}

static Row row_numbered(const lowgemm_attention *a, size_t index) {
    const size_t *shape = a->q.shape;
    return (Row){index / shape[2] / shape[1], index / shape[2] % shape[1], index % shape[2]};
}

float *scene_outputs(const Scene *scene) {
    const lowgemm_attention *a = &scene->attention;
    const size_t dv = a->v.shape[3], *strides = a->out_byte_strides;
    float *values = allocate(row_count(a) * dv, sizeof *values);
    for (size_t index = 0; index < row_count(a); index++) {
        const Row row = row_numbered(a, index);
        const char *out = (const char *)a->out + row.batch * strides[0] + row.head * strides[1] +
                          row.query * strides[2];
        for (size_t i = 0; i < dv; i++) values[index * dv + i] = load_element(a->out_type, out, i);
    }
    return values;
}

/* The scores are small enough for float64 to need no maximum. */
static void exact_row(const lowgemm_attention *a, Row row, double *out) {
    const size_t keys = a->k.shape[2], d = a->k.shape[3], dv = a->v.shape[3];
    const size_t kv_head = row.head / (a->q.shape[1] / a->k.shape[1]);
    const unsigned char *q = row_at(&a->q, row.batch, row.head, row.query);
    double mass = a->sinks ? exp((double)a->sinks[row.head]) : 0;
    memset(out, 0, dv * sizeof *out);
    for (size_t key = 0; key < keys; key++) {
        const int32_t cell = a->cells ? a->cells[row.batch * keys + key] : (int32_t)key;
        const double mask =
            a->mask.data
                ? element_at(&a->mask, row_at(&a->mask, row.batch, row.head, row.query), key)
                : 0;
        if (cell < 0 || isinf(mask) || (a->causal && key + a->q.shape[2] > keys + row.query))
            continue;
        const unsigned char *k = row_at(&a->k, row.batch, kv_head, (size_t)cell);
        const unsigned char *v = row_at(&a->v, row.batch, kv_head, (size_t)cell);
        double score = 0;
        for (size_t i = 0; i < d; i++) score += element_at(&a->q, q, i) * element_at(&a->k, k, i);
        score /= sqrt((double)d);
        if (a->softcap != 0) score = a->softcap * tanh(score / a->softcap);
        const double weight = exp(score + mask * (a->slopes ? a->slopes[row.head] : 1));
        for (size_t i = 0; i < dv; i++) out[i] += weight * element_at(&a->v, v, i);
        mass += weight;
    }
    for (size_t i = 0; mass != 0 && i < dv; i++) out[i] /= mass;
}

double scene_error(const Scene *scene, size_t step) {
    const lowgemm_attention *a = &scene->attention;
    const size_t dv = a->v.shape[3];
    float *values = scene_outputs(scene);
    double *exact = allocate(dv, sizeof *exact), worst = 0;
    for (size_t index = 0; index < row_count(a); index += step) {
        exact_row(a, row_numbered(a, index), exact);
        double size = 1;
        for (size_t i = 0; i < dv; i++) size = fmax(size, fabs(exact[i]));
        for (size_t i = 0; i < dv; i++) {
            const double error = fabs(values[index * dv + i] - exact[i]) / size;
            worst = isnan(error) ? INFINITY : fmax(worst, error);
        }
    }
    free(exact);
    free(values);
    return worst;
}
