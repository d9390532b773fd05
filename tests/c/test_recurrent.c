/* What only C has of the recurrent layers: cells, strides, stages and their checks. */
#include "harness.h"
#include "samples/recurrent.h"

enum { SEQUENCES = 3, TOKENS = 5, CELLS = 8, GAP = 7 };

static RecurrentLayer layer;
static const lowgemm_executor ALONE = {.struct_size = sizeof ALONE};

static lowgemm_states *make(LayerKind kind, size_t tokens) {
    const size_t d = kind == CONVOLUTION ? 4 : 16;
    layer_make(&layer, &(LayerScript){kind, SEQUENCES, tokens, 2, 4, d, 40, .snapshots = 2},
               &seeded);
    return kind == CONVOLUTION ? &layer.convolution.states : &layer.recurrence.states;
}

static uint64_t hash_of_outputs(void) {
    return hash_bytes(HASH_START, layer.out, layer.out_floats * sizeof(float));
}

static void assert_nothing_done(const char *words) {
    const uint64_t before = hash_of_outputs();
    assert_true(layer_run(&layer, &ALONE) != LOWGEMM_OK);
    expect(strstr(lowgemm_last_error(), words), "%s", lowgemm_last_error());
    assert_true(hash_of_outputs() == before);
}

/* The cache's cells 0 to 2 get the final states, and 4 to 6 those before. */
TIER_TEST(sequences_start_from_any_cell_that_no_other_writes) {
    for (LayerKind kind = 0; kind < LAYER_KINDS; kind++) {
        lowgemm_states *states = make(kind, TOKENS);
        assert_ok(layer_run(&layer, &ALONE));
        const uint64_t expected = hash_of_outputs();
        const size_t bytes = layer.state_floats * sizeof(float), stride = layer.state_floats + GAP;
        float *cache = allocate(CELLS * stride, sizeof(float));
        int32_t cells[SEQUENCES] = {0, 5, 7};
        for (size_t i = 0; i < SEQUENCES; i++)
            memcpy(cache + (size_t)cells[i] * stride, states->initial + i * layer.state_floats,
                   bytes);
        *states = (lowgemm_states){cache, stride, cells, CELLS, cache, stride, 4 * stride, 2};
        assert_ok(layer_run(&layer, &ALONE));
        assert_true(hash_of_outputs() == expected);
        for (size_t i = 0; i < 2 * (size_t)SEQUENCES; i++) {
            const float *cell = cache + (i + i / SEQUENCES) * stride;
            assert_true(!memcmp((const char *)cell, (char *)layer.final + i * bytes, bytes));
            assert_true(cell[layer.state_floats] == 0);
        }
        cells[2] = 4;
        assert_nothing_done("overlaps the initial state of sequence 2");
        cells[2] = CELLS;
        assert_nothing_done("initial_cells[2]: expected one of 8 cells");
        cells[2] = 7, states->final++;
        assert_nothing_done("overlaps the initial state of sequence 0");
        free(cache);
    }
}

TIER_TEST(a_convolution_may_replace_its_input) {
    make(CONVOLUTION, TOKENS);
    assert_ok(layer_run(&layer, &ALONE));
    const uint64_t expected = hash_of_outputs();
    layer.convolution.x.data =
        memcpy(layer.out, layer.convolution.x.data, layer.out_floats * sizeof(float));
    assert_ok(layer_run(&layer, &ALONE));
    assert_true(hash_of_outputs() == expected);
    layer.convolution.x.data = layer.out - 1;
    assert_nothing_done("out: overlaps x");
}

static size_t scratch_bytes_for(LayerKind kind, size_t tokens, size_t threads) {
    size_t bytes = 0;
    make(kind, tokens);
    assert_ok(kind == CONVOLUTION ? lowgemm_convolution_bytes(&layer.convolution, threads, &bytes)
                                  : lowgemm_recurrence_bytes(&layer.recurrence, threads, &bytes));
    return bytes;
}

TEST(stages_have_the_same_bits_in_a_scratch_that_does_not_grow) {
    enum { THREADS = 5 };
    Guarded memory = {0};
    for (LayerKind kind = 0; kind < LAYER_KINDS; kind++) {
        const size_t bytes = scratch_bytes_for(kind, 2, THREADS);
        assert_int_equal(scratch_bytes_for(kind, 300, THREADS), bytes);
        void *scratch = memset(guarded_place(&memory, bytes, true), 0xff, bytes);
        assert_ok(kind == CONVOLUTION
                      ? lowgemm_convolution_prepare(&layer.convolution, THREADS, scratch, bytes)
                      : lowgemm_recurrence_prepare(&layer.recurrence, THREADS, scratch, bytes));
        for (size_t thread = THREADS; thread--;)
            assert_ok((kind == CONVOLUTION ? lowgemm_convolution_run
                                           : lowgemm_recurrence_run)(scratch, bytes, thread));
        const uint64_t staged = hash_of_outputs();
        assert_ok(kind == CONVOLUTION ? lowgemm_convolve(&layer.convolution, 2)
                                      : lowgemm_recur(&layer.recurrence, 2));
        assert_true(hash_of_outputs() == staged && layer_error(&layer) < 1e-5);
    }
    guarded_free(&memory);
}

#define REFUSES(kind, change, words)                                                               \
    (make(kind, TOKENS), (void)(change), assert_nothing_done(words))

TEST(bad_arguments_are_named) {
    lowgemm_recurrence *r = &layer.recurrence;
    lowgemm_convolution *c = &layer.convolution;
    REFUSES(DELTA_NET, r->q.shape[2]--, "q: expected 5 rows, got 4");
    REFUSES(DELTA_NET, r->k.shape[1] = 3, "k: expected a number of heads that divides");
    REFUSES(DELTA_NET, r->g.shape[3] = 0, "g: expected 1 or 16 columns");
    REFUSES(DELTA_NET, r->v.type = LOWGEMM_F16, "v: expected the type F32");
    REFUSES(DELTA_NET, r->v.byte_strides[2]++, "v: expected strides of whole floats");
    REFUSES(DELTA_NET, r->beta.data = NULL, "beta: expected a pointer");
    REFUSES(DELTA_NET, r->k.data = (const char *)r->k.data - 1, "k: expected an address");
    REFUSES(DELTA_NET, r->v.data = r->out, "out: overlaps v");
    REFUSES(DELTA_NET, r->states.initial = r->out, "out: overlaps states.initial");
    REFUSES(DELTA_NET, r->states.snapshots = 6, "at most the 5 tokens");
    REFUSES(DELTA_NET, r->states.final_stride = 5, "final_stride: expected 0 or at least");
    REFUSES(DELTA_NET, r->states.final_stride = SIZE_MAX / 2, "overflow the address space");
    REFUSES(DELTA_NET, r->states.cells = 4, "initial_cells and cells together");
    REFUSES(DELTA_NET, r->scale = NAN, "scale: expected a finite");
    REFUSES(SCAN, r->g = r->beta, "g: expected none beside rates");
    REFUSES(CONVOLUTION, c->taps = 17, "taps: expected 1 to 16");
    REFUSES(CONVOLUTION, c->weights = NULL, "weights: expected a pointer");
    REFUSES(CONVOLUTION, c->x.shape[1] = 2, "x: expected 1 heads");
}
