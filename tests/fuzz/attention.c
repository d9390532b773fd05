/* The input picks attention's shapes, types and options. It may overwrite parts of the tensors with
 * any bytes, or spoil one argument.
 *
 * A refusal must leave the output alone. A result must have the scalar reference's bits on every
 * tier and under any plan, and be near float64 unless it was overwritten. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "samples/scene.h"

enum { MOST_WORK = 1 << 18 };

static Scene scene;

static size_t draw_head_size(lowgemm_type type) {
    const size_t size = 1 + draw(rarely() ? 1024 : 96);
    return has_blocks(type) ? (size + 31) / 32 * 32 : size;
}

static Script draw_script(void) {
    Script s = {.k_type = cache_type(draw(CACHE_TYPES))};
    s.v_type = cache_type(draw(CACHE_TYPES));
    s.d = draw_head_size(s.k_type);
    s.dv = draw_head_size(s.v_type);
    s.batches = 1 + rarely();
    s.kv_heads = 1 + draw(2);
    s.group = 1 + draw(5);
    s.queries = 1 + draw(rarely() ? 40 : 3);
    const size_t work_a_key = s.batches * s.kv_heads * s.group * s.queries * (s.d + s.dv);
    s.keys = 1 + draw(draw(4) ? 140 : 1200) % (MOST_WORK / work_a_key + 1);
    s.q_type = (lowgemm_type)draw(FLOAT_TYPES);
    s.mask_type = (lowgemm_type)draw(FLOAT_TYPES);
    s.out_type = draw(2) ? LOWGEMM_F32 : (lowgemm_type)draw(FLOAT_TYPES);
    s.mask = (MaskKind)draw(MASK_ALIBI + 1);
    bool *options[] = {&s.causal, &s.softcap, &s.sinks, &s.listed, &s.interleaved};
    for (size_t i = 0; i < COUNT(options); i++) *options[i] = draw(3) == 2;
    s.extreme = s.d <= 128 && rarely(); /* longer heads would score beyond the promise */
    return s;
}

static void overwrite_tensors(const lowgemm_attention *a) {
    const lowgemm_tensor *tensors[] = {&a->q, &a->k, &a->v, &a->mask};
    for (size_t i = 0; i < COUNT(tensors); i++)
        overwrite((void *)tensors[i]->data, tensors[i]->shape[0] * tensors[i]->byte_strides[0]);
    if (a->sinks) overwrite((void *)a->sinks, a->q.shape[1] * sizeof *a->sinks);
    if (a->slopes) overwrite((void *)a->slopes, a->q.shape[1] * sizeof *a->slopes);
}

/* Only in ways that must be refused, since the library cannot know the size of a tensor. */
static void spoil(lowgemm_attention *a) {
    lowgemm_tensor *tensors[] = {&a->q, &a->k, &a->v}, *tensor = tensors[draw(COUNT(tensors))];
    switch (draw(a->cells ? 10 : 9)) {
    case 0: a->struct_size = draw(offsetof(lowgemm_attention, listed_keys)); break;
    case 1: tensor->shape[draw(4)] += (size_t)1 << (31 + draw(33)); break;
    case 2: tensor->type = (lowgemm_type)(LOWGEMM_F8_E4M3 + 1 + draw(256)); break;
    case 3: tensor->data = NULL; break;
    case 4: tensor->data = a->out; break;
    case 5: a->k.shape[2 + draw(2)] += 1 + draw(64); break;
    case 6: a->scale = draw(2) ? NAN : INFINITY; break;
    case 7: a->softcap = draw(2) ? NAN : -1; break;
    case 8: a->compute = draw(2) ? LOWGEMM_COMPUTE_LUT : (lowgemm_compute)MODES; break;
    default: ((int32_t *)a->cells)[draw(a->listed_keys)] = (int32_t)(a->k.shape[2] + draw(256));
    }
}

static lowgemm_status run_stages(const lowgemm_attention *a, size_t threads) {
    size_t bytes;
    lowgemm_status status = lowgemm_attention_bytes(a, threads, &bytes);
    if (status) return status;
    const size_t offset = draw(64);
    char *memory = memset(allocate(offset + bytes, 1), POISON, offset + bytes);
    status = lowgemm_attention_prepare(a, threads, memory + offset, bytes);
    if (!status) status = lowgemm_attention_run(memory + offset, bytes);
    free(memory);
    return status;
}

/* Returns the outputs, which the caller frees, or NULL if the call was refused. */
static float *run(const Tier *tier) {
    const lowgemm_attention *a = &scene.attention;
    memset(a->out, POISON, scene.out_bytes);
    lowgemm_force_tier(tier);
    const lowgemm_status status = draw(2) ? run_stages(a, 1 + draw(4)) : lowgemm_attend(a, draw(3));
    lowgemm_force_tier(NULL);
    if (!status) return scene_outputs(&scene);
    check(is_untouched(a->out, scene.out_bytes) && *lowgemm_last_error());
    return NULL;
}

void fuzz_attention(bool fused) {
    const Script s = draw_script();
    snprintf(doing, sizeof doing,
             "attention of %zu x %zu x %zu heads, %zu queries, %zu keys, sizes %zu and %zu, "
             "types %d and %d, mask %d",
             s.batches, s.kv_heads, s.group, s.queries, s.keys, s.d, s.dv, s.k_type, s.v_type,
             s.mask);
    scene_make(&scene, &s, &seeded);
    const bool sound = draw(2), must_fail = rarely(), in_words = draw(2);
    if (in_words) scene.attention.compute = LOWGEMM_COMPUTE_INT16;
    if (!sound) overwrite_tensors(&scene.attention);
    if (must_fail) spoil(&scene.attention);

    float *expected = run(lowgemm_reference_tier(fused));
    check(!expected == must_fail);
    if (!expected) return;
    if (sound && s.out_type == LOWGEMM_F32)
        check(scene_error(&scene, 1) <= (in_words ? 3e-3 : 1e-5));
    for (size_t i = 1; lowgemm_tier_at(i); i++) {
        if (!rounds_as(lowgemm_tier_at(i), fused)) continue;
        float *values = run(lowgemm_tier_at(i));
        check(values != NULL);
        for (size_t at = 0; at < s.batches * s.kv_heads * s.group * s.queries * s.dv; at++)
            check(same_number(values[at], expected[at]));
        free(values);
    }
    free(expected);
}
