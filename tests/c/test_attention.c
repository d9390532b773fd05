/* Attention's stages, threads and refusals. `lowgemm check` and the Python tests judge values. */
#include "harness.h"
#include "samples/scene.h"

#include <fenv.h>
#include <pthread.h>

enum { MOST_THREADS = 9 };

static Scene scene;

static lowgemm_attention make(Script script) {
    scene_make(&scene, &script, &seeded);
    return scene.attention;
}

static lowgemm_attention small(void) {
    return make((Script){2, 2, 2, 3, 70, 32, 32, LOWGEMM_F16, LOWGEMM_Q8_0, .mask = MASK_ALIBI,
                         .sinks = true, .listed = true});
}

static const void *answer(const lowgemm_attention *a) {
    assert_ok(lowgemm_attend(a, 1));
    assert_true(scene_error(&scene, 7) < (a->compute ? 3e-3 : 1e-5));
    const void *bytes = copy_of(a->out, scene.out_bytes);
    memset(a->out, POISON, scene.out_bytes);
    return bytes;
}

typedef struct {
    void *scratch;
    size_t bytes;
} Prepared;

static Prepared prepare(const lowgemm_attention *a, size_t threads) {
    Prepared prepared;
    assert_ok(lowgemm_attention_bytes(a, threads, &prepared.bytes));
    prepared.scratch = buffer(prepared.bytes);
    assert_ok(lowgemm_attention_prepare(a, threads, prepared.scratch, prepared.bytes));
    return prepared;
}

static void *run(void *argument) {
    const Prepared *prepared = argument;
    return lowgemm_attention_run(prepared->scratch, prepared->bytes) ? argument : NULL;
}

static void run_on_threads(Prepared prepared, size_t count) {
    pthread_t threads[MOST_THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (!SANITIZED) (void)pthread_attr_setstacksize(&attributes, 64 << 10); /* not on Arm64 */
    for (size_t i = 0; i < count; i++)
        assert_int_equal(pthread_create(&threads[i], &attributes, run, &prepared), 0);
    for (size_t i = 0; i < count; i++) {
        void *failed;
        pthread_join(threads[i], &failed);
        assert_null(failed);
    }
    pthread_attr_destroy(&attributes);
}

TIER_TEST(any_threads_give_the_same_bits_on_small_stacks) {
    static const Script scripts[] = {
        {1, 1, 2, 1, 2100, 16, 16, .mask = MASK_SCATTERED},
        {2, 3, 1, 2, 600, 16, 16, .mask = MASK_WINDOW, .interleaved = true, .sinks = true},
        {1, 1, 3, 70, 70, 16, 16, .causal = true}};
    static const size_t planned_and_come[][2] = {{2, 2}, {5, 5}, {64, 3}, {2, MOST_THREADS}};
    for (size_t s = 0; s < 2 * COUNT(scripts); s++) {
        lowgemm_attention a = make(scripts[s / 2]);
        if (s % 2) a.compute = LOWGEMM_COMPUTE_INT16;
        const void *expected = answer(&a);
        for (size_t i = 0; i < COUNT(planned_and_come); i++) {
            note("script %zu, planned for %zu threads", s, planned_and_come[i][0]);
            run_on_threads(prepare(&a, planned_and_come[i][0]), planned_and_come[i][1]);
            assert_same_bytes(a.out, expected, scene.out_bytes);
            memset(a.out, POISON, scene.out_bytes);
        }
    }
}

/* A host plans for its whole pool, and may then come with fewer. */
TEST(fewer_threads_need_no_more_scratch_and_the_size_needs_no_data) {
    lowgemm_attention a = {.struct_size = sizeof a,
                           .q.shape = {1, 32, 1, 128},
                           .k.shape = {1, 8, 100000, 128},
                           .v.shape = {1, 8, 100000, 128}};
    for (size_t threads = 1, before = 0, bytes; threads < 70; threads++, before = bytes) {
        assert_ok(lowgemm_attention_bytes(&a, threads, &bytes));
        assert_in_range(bytes, before, (4 << 20) + threads * (128 << 10));
    }
}

TIER_TEST(a_prompt_needs_under_a_megabyte_for_each_thread) {
    static const size_t sizes[] = {64, 72, 128, 256, 576, 1024};
    for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
        const lowgemm_attention a = {.struct_size = sizeof a,
                                     .q.shape = {1, 32, 4096, sizes[i / 2]},
                                     .k.shape = {1, 8, 100000, sizes[i / 2]},
                                     .v.shape = {1, 8, 100000, sizes[i / 2]},
                                     .compute =
                                         i % 2 ? LOWGEMM_COMPUTE_INT16 : LOWGEMM_COMPUTE_FP32};
        size_t bytes;
        assert_ok(lowgemm_attention_bytes(&a, 8, &bytes));
        assert_in_range(bytes, 1, 8 * 1000 * 1000);
    }
}

TEST(a_struct_that_ends_before_the_mode_means_fp32) {
    lowgemm_attention a = small();
    const void *expected = answer(&a);
    a.compute = LOWGEMM_COMPUTE_INT16;
    a.struct_size = offsetof(lowgemm_attention, compute);
    assert_ok(lowgemm_attend(&a, 1));
    assert_same_bytes(a.out, expected, scene.out_bytes);
}

TEST(strides_of_zero_are_dense) {
    lowgemm_attention a = small();
    const void *expected = answer(&a);
    size_t *strides[] = {a.q.byte_strides, a.k.byte_strides, a.v.byte_strides, a.mask.byte_strides,
                         a.out_byte_strides};
    for (size_t i = 0; i < COUNT(strides); i++) memset(strides[i], 0, sizeof a.out_byte_strides);
    assert_ok(lowgemm_attend(&a, 1));
    assert_same_bytes(a.out, expected, scene.out_bytes);
}

TEST(the_callers_rounding_and_flags_are_neither_used_nor_changed) {
    const lowgemm_attention a = make((Script){1, 1, 1, 3, 70, 24, 24, .softcap = true});
    const void *expected = answer(&a);
    fesetround(FE_UPWARD);
    feclearexcept(FE_ALL_EXCEPT);
    const lowgemm_status status = lowgemm_attend(&a, 1);
    const int flags = fetestexcept(FE_ALL_EXCEPT), rounding = fegetround();
    fesetround(FE_TONEAREST);
    assert_ok(status);
    assert_true(flags == 0 && rounding == FE_UPWARD);
    assert_same_bytes(a.out, expected, scene.out_bytes);
}

#define assert_attention_refused(change, status, words)                                            \
    do {                                                                                           \
        lowgemm_attention a = good;                                                                \
        change;                                                                                    \
        assert_refused(lowgemm_attend(&a, 1), status, words);                                      \
        assert_refused(lowgemm_attention_prepare(&a, 1, room.scratch, room.bytes), status, words); \
        assert_untouched(good.out, scene.out_bytes);                                               \
    } while (0)
#define assert_invalid_attention(change, words)                                                    \
    assert_attention_refused(change, LOWGEMM_INVALID, words)

TEST(bad_shapes_and_options_are_named) {
    const lowgemm_attention good = small();
    const Prepared room = prepare(&good, 2);
    assert_invalid_attention(a.struct_size = 0, "struct_size");
    assert_invalid_attention(a.q.type = LOWGEMM_Q8_0, "q: expected the type");
    assert_invalid_attention(a.k.type = LOWGEMM_I8, "k: expected the type");
    assert_invalid_attention(a.out_type = LOWGEMM_Q4_0, "out: expected the type");
    assert_invalid_attention(a.v.shape[3] = 16, "v: expected whole blocks");
    assert_invalid_attention(a.k.shape[3] = 16, "k: expected 32 columns");
    assert_invalid_attention(a.q.shape[3] = 0, "q: expected a head size");
    assert_invalid_attention(a.q.shape[1] = 3, "divides q's 3");
    assert_invalid_attention(a.k.shape[1] = a.v.shape[1] = 0, "divides q's 4");
    assert_invalid_attention(a.k.shape[0] = 3, "k: expected 1 or 2 batches");
    assert_invalid_attention(a.v.shape[2] = 69, "v: expected 70 rows");
    assert_invalid_attention(a.k.shape[2] = SIZE_MAX, "k: too many rows");
    assert_invalid_attention(a.mask.shape[1] = 2, "mask: expected 1 or 4 heads");
    assert_invalid_attention(a.listed_keys = 69, "mask: expected 69 columns");
    assert_invalid_attention(a.mask = (lowgemm_tensor){0}, "slopes: expected a mask");
    assert_invalid_attention(a.scale = NAN, "scale");
    assert_invalid_attention(a.softcap = -1, "softcap");
    assert_invalid_attention(a.compute = LOWGEMM_COMPUTE_LUT, "compute: expected FP32 or INT16");
    assert_invalid_attention(a.q.type = LOWGEMM_F8_E4M3, "q: expected the type");
    assert_attention_refused((a.v = (lowgemm_tensor){.data = a.v.data, .shape = {2, 2, 70, 1025}}),
                             LOWGEMM_UNSUPPORTED, "v: expected a head size");
}

TEST(bad_memory_is_named) {
    const lowgemm_attention good = small();
    const Prepared room = prepare(&good, 2);
    int32_t *beyond = copy_of(good.cells, 2 * 70 * sizeof *beyond);
    beyond[139] = 70;
    assert_invalid(lowgemm_attend(NULL, 1), "attention");
    assert_invalid_attention(a.k.byte_strides[2] = 32, "k: expected 0 or at least a row's 64");
    assert_invalid_attention(a.k.byte_strides[2] = SIZE_MAX / 8, "overflow");
    assert_invalid_attention(a.out_byte_strides[1] = a.out_byte_strides[2],
                             "out: expected at least");
    assert_invalid_attention(a.v.data = NULL, "v: expected a pointer");
    assert_invalid_attention(a.mask.data = NULL, "mask: expected a pointer");
    assert_invalid_attention(a.cells = NULL, "cells: expected a pointer");
    assert_invalid_attention(a.listed_keys = 0, "listed_keys");
    assert_invalid_attention(a.cells = beyond, "cells[139]");
    assert_invalid_attention(a.q.data = a.out, "out: overlaps q");
    assert_invalid_attention(a.sinks = a.out, "out: overlaps sinks");
}

TEST(bad_scratch_is_named) {
    lowgemm_attention a = small();
    const Prepared room = prepare(&a, 2);
    assert_invalid(lowgemm_attention_bytes(&a, 1, NULL), "scratch_bytes");
    assert_invalid(lowgemm_attention_run(room.scratch, room.bytes - 1), "scratch_bytes");
    assert_invalid(lowgemm_attention_run(NULL, room.bytes), "scratch");
    assert_invalid(lowgemm_attention_run(copy_of(room.scratch, room.bytes), room.bytes), "address");
    assert_invalid(lowgemm_attention_prepare(&a, 2, room.scratch, room.bytes - 1), "scratch_bytes");
    a.k.data = room.scratch;
    assert_invalid(lowgemm_attention_prepare(&a, 2, room.scratch, room.bytes), "overlaps k");
    assert_untouched(a.out, scene.out_bytes);
}
