/* Packs a source, one span of one strip at a time, so that no unpacked copy ever exists. */
#include "errors.h"
#include "float_state.h"
#include "weights.h"

#include <stdlib.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

enum { HUGE_PAGE = 2 << 20, STRIPS_PER_BATCH = 4 };

/* Whole huge pages spare decode its TLB misses. The slack before them is never touched. */
static lowgemm_weights *allocate(const Layout *layout, bool ordered) {
    size_t strips = divide_up(layout->n, STRIP);
    /* Padding can take a small source past a 32-bit address space. */
    if (strips > PTRDIFF_MAX / (layout->strip_bytes + LINE)) {
        lowgemm_set_error("weights: %zu rows of %zu overflow the address space", layout->n,
                          layout->k);
        return NULL;
    }
    size_t packed_bytes = round_up(strips * layout->strip_bytes, LINE);
    size_t sums_bytes = strips * STRIP * sizeof(float);
    size_t bytes = packed_bytes + sums_bytes + (ordered ? layout->k * sizeof(uint32_t) : 0);
    size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : LINE;
    lowgemm_weights *weights = malloc(sizeof *weights + alignment + bytes);
    if (!weights) {
        lowgemm_set_error("weights: no memory for %zu bytes", bytes);
        return NULL;
    }
    uint8_t *packed = (uint8_t *)(weights + 1) + gap_to(weights + 1, alignment);
#ifdef MADV_HUGEPAGE
    if (bytes >= HUGE_PAGE) madvise(packed, bytes - bytes % HUGE_PAGE, MADV_HUGEPAGE);
#endif
    *weights = (lowgemm_weights){
        .layout = *layout,
        .packed = packed,
        .column_sums = (float *)(void *)(packed + packed_bytes),
        .order = ordered ? (uint32_t *)(void *)(packed + packed_bytes + sums_bytes) : NULL,
        .bytes = bytes,
    };
    return weights;
}

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 29;
}

static uint64_t input_key_of(const Source *source) {
    uint64_t key = mix(mix(0, source->k), (uint64_t)source->encoding.block);
    for (size_t k = 0; source->order && k < source->k; k++) key = mix(key, source->order[k]);
    return key;
}

/* Padding meets activations of zero, so any finite weight will do. */
static void pad_span(const Layout *layout, size_t count, Span *span) {
    const Encoding *encoding = &layout->encoding;
    memset(span->codes + count, encoding->table ? 0 : encoding->constant_offset,
           layout->last.k - count);
    for (size_t b = divide_up(count, (size_t)encoding->block); b < layout->last.blocks; b++)
        span->scales[b] = span->offsets[b] = 0;
}

/* Columns past the last one keep scales of zero. */
static void pack_strip(const Source *source, const lowgemm_weights *weights, size_t strip) {
    const Layout *layout = &weights->layout;
    size_t first = strip * STRIP, columns = smaller(STRIP, layout->n - first);
    Span decoded[STRIP] = {0};
    for (size_t span = 0; span < layout->spans; span++) {
        const SpanShape *shape = shape_of_span(layout, span);
        uint8_t *packed = weights->packed + span_start(layout, strip, span);
        size_t count = real_k_of_span(layout, span), first_k = span * layout->full.k;
        for (size_t i = 0; i < columns; i++)
            source->decode(source->context, first + i, first_k, count, &decoded[i]);
        for (size_t i = 0; count < shape->k && i < columns; i++)
            pad_span(layout, count, &decoded[i]);
        lowgemm_write_numbers(layout, shape, decoded, packed);
        weights->tier->kernels->write_codes(decoded, layout->encoding.bits, shape->k / 32,
                                            packed + shape->codes_at);
    }
}

static size_t ones_bytes(const Layout *layout) {
    return LINE + layout->spans * sizeof(Int8Span) + layout->k;
}

/* Prepares a row of ones: its product with the weights is their column sums. */
static const uint8_t *prepare_ones(const lowgemm_weights *weights, const Kernel *kernel,
                                   uint8_t *scratch) {
    const Layout *layout = &weights->layout;
    uint8_t *prepared = scratch + gap_to(scratch, LINE);
    weights->tier->kernels->prepare(
        &(RowJob){.layout = layout,
                  .x = memset(prepared + layout->spans * sizeof(Int8Span), 1, layout->k),
                  .type = LOWGEMM_I8,
                  .compute = LOWGEMM_COMPUTE_INT8_ROW,
                  .arrange = kernel->arrange,
                  .prepared = prepared,
                  .span_stride = sizeof(Int8Span)});
    return prepared;
}

/* Each batch of strips is summed while it is still in cache. A kernel for one row pads none. */
static void pack_strips(const Source *source, const lowgemm_weights *weights, uint8_t *scratch) {
    const Layout *layout = &weights->layout;
    const Kernel *kernel =
        lowgemm_find_kernel(weights->tier, layout->class_id, LOWGEMM_COMPUTE_INT8, 1);
    const uint8_t *ones = prepare_ones(weights, kernel, scratch);
    size_t strips = divide_up(layout->n, STRIP);
    for (size_t first = 0; first < strips; first += STRIPS_PER_BATCH) {
        size_t count = smaller(STRIPS_PER_BATCH, strips - first);
        for (size_t strip = first; strip < first + count; strip++)
            pack_strip(source, weights, strip);
        kernel->run(&(Task){.layout = layout,
                            .packed = weights->packed + first * layout->strip_bytes,
                            .strips = count,
                            .prepared = ones,
                            .span_stride = sizeof(Int8Span),
                            .rows = 1,
                            .totals = weights->column_sums + first * STRIP});
    }
}

static lowgemm_status pack(const Source *source, lowgemm_weights **result) {
    const Tier *tier;
    Layout layout;
    TRY(check_pointer("weights", result));
    TRY(lowgemm_current_tier(&tier));
    if (!lowgemm_plan_layout(&source->encoding, source->n, source->k, &layout))
        return FAIL(LOWGEMM_UNSUPPORTED, "source: no weight class has %d bits in blocks of %d",
                    source->encoding.bits, source->encoding.block);
    lowgemm_weights *weights = allocate(&layout, source->order != NULL);
    if (!weights) return LOWGEMM_NO_MEMORY;
    weights->tier = tier;
    weights->input_key = input_key_of(source);
    if (source->order) memcpy(weights->order, source->order, source->k * sizeof *source->order);
    uint8_t *scratch = malloc(ones_bytes(&layout));
    if (!scratch) {
        free(weights);
        return FAIL(LOWGEMM_NO_MEMORY, "weights: no memory for a row of %zu", source->k);
    }
    pack_strips(source, weights, scratch);
    free(scratch);
    *result = weights;
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_pack(const Source *source, lowgemm_weights **weights) {
    FloatState caller = enter_default_float_state();
    lowgemm_status status = pack(source, weights);
    restore_float_state(caller);
    return status;
}
