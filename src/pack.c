/* Packs a source, one span of one strip at a time, so that no unpacked copy ever exists. */
#include "pack.h"

#include "errors.h"
#include "float_state.h"
#include "kernels/codebooks.h"

#include <stdlib.h>

enum { STRIPS_PER_BATCH = 4 };

typedef struct {
    const Source *source;
    const Tier *tier;
    BlockPlan plan;
    size_t first_strip, end_strip;
} Packer;

/* Padding meets activations of zero, so any finite weight will do. */
static void pad_span(const Layout *layout, size_t count, Span *span) {
    const Encoding *encoding = &layout->encoding;
    memset(span->codes + count, encoding->table ? 0 : encoding->constant_offset,
           layout->last.k - count);
    for (size_t b = divide_up(count, (size_t)encoding->block); b < layout->last.blocks; b++)
        span->scales[b] = span->offsets[b] = 0;
}

/* Columns past the last one keep scales of zero. */
static void pack_strip(const Packer *packer, size_t strip, uint8_t *strips) {
    const Source *source = packer->source;
    const Layout *layout = &packer->plan.layout;
    size_t first = strip * STRIP, columns = smaller(STRIP, layout->n - first);
    Span decoded[STRIP] = {0};
    for (size_t span = 0; span < layout->spans; span++) {
        const SpanShape *shape = shape_of_span(layout, span);
        uint8_t *packed = strips + span_start(layout, strip, span);
        size_t count = real_k_of_span(layout, span), first_k = span * layout->full.k;
        for (size_t i = 0; i < columns; i++)
            source->decode(source->context, first + i, first_k, count, &decoded[i]);
        for (size_t i = 0; count < shape->k && i < columns; i++)
            pad_span(layout, count, &decoded[i]);
        lowgemm_write_numbers(layout, shape, decoded, packed);
        if (layout->encoding.codebook)
            lowgemm_write_indexes(layout, decoded, packed);
        else
            packer->tier->kernels->write_codes(decoded, layout->encoding.bits, shape->k / 32,
                                               packed + shape->codes_at);
    }
}

/* Prepares one span of `count` ones. Their product with the weights is the column sums. */
static void prepare_ones(const Packer *packer, const Kernel *kernel, size_t count, Int8Span *to) {
    int8_t ones[SPAN];
    Layout layout;
    lowgemm_plan_layout(&packer->plan.layout.encoding, 1, count, &layout);
    packer->tier->kernels->prepare(&(RowJob){.layout = &layout,
                                             .x = memset(ones, 1, sizeof ones),
                                             .type = LOWGEMM_I8,
                                             .compute = LOWGEMM_COMPUTE_INT8_ROW,
                                             .arrange = kernel->arrange,
                                             .prepared = (uint8_t *)to});
}

/* Each batch of strips is summed while it is still in cache. A kernel for one row pads none.
 * `ones` has room for one span, which then serves for all, or else for each. */
static void pack_strips(const Packer *packer, uint8_t *block, Int8Span *ones, size_t spans) {
    const Layout *layout = &packer->plan.layout;
    const Kernel *kernel =
        lowgemm_find_kernel(packer->tier, layout->class_id, LOWGEMM_COMPUTE_INT8, 1);
    for (size_t span = 0; span < spans; span++)
        prepare_ones(packer, kernel, real_k_of_span(layout, span), &ones[span]);
    uint8_t *strips = block + packer->plan.strips_at;
    float *sums = (float *)(void *)(block + packer->plan.sums_at);
    for (size_t first = packer->first_strip; first < packer->end_strip; first += STRIPS_PER_BATCH) {
        size_t count = smaller(STRIPS_PER_BATCH, packer->end_strip - first);
        for (size_t strip = first; strip < first + count; strip++)
            pack_strip(packer, strip, strips);
        kernel->run(&(Task){.layout = layout,
                            .packed = strips + first * layout->strip_bytes,
                            .strips = count,
                            .prepared = (const uint8_t *)ones,
                            .span_stride = spans == 1 ? 0 : sizeof *ones,
                            .rows = 1,
                            .totals = sums + first * STRIP});
    }
}

/* Only a K that ends inside a block needs the heap, where each of a host's threads could get an
 * arena of its own. */
static lowgemm_status pack_part(const Packer *packer, uint8_t *block, bool with_frame) {
    const Source *source = packer->source;
    const Layout *layout = &packer->plan.layout;
    const size_t spans = layout->k % (size_t)layout->encoding.block ? layout->spans : 1;
    _Alignas(LINE) Int8Span one;
    uint8_t *heap = spans > 1 ? malloc(LINE + spans * sizeof one) : NULL;
    if (spans > 1 && !heap)
        return FAIL(LOWGEMM_NO_MEMORY, "weights: no memory for a row of %zu", layout->k);
    if (with_frame)
        lowgemm_write_frame(&source->contents, &packer->plan, packer->tier, source->order, block);
    FloatState caller = enter_default_float_state();
    pack_strips(packer, block, heap ? (Int8Span *)(void *)(heap + gap_to(heap, LINE)) : &one,
                spans);
    restore_float_state(caller);
    free(heap);
    return LOWGEMM_OK;
}

static lowgemm_status pack_new(const Packer *packer, lowgemm_weights **weights) {
    const size_t bytes = packer->plan.bytes;
    const Allocation block = lowgemm_allocate(bytes);
    if (!block.start) return FAIL(LOWGEMM_NO_MEMORY, "weights: no memory for %zu bytes", bytes);
    lowgemm_status status = pack_part(packer, block.start, true);
    if (status == LOWGEMM_OK) status = lowgemm_adopt(block.start, bytes, weights);
    if (status == LOWGEMM_OK)
        (*weights)->owned = block;
    else
        lowgemm_release(block);
    return status;
}

lowgemm_status lowgemm_serve(const Source *source, Request request) {
    Packer packer = {.source = source};
    TRY(lowgemm_plan_block(&source->contents, &packer.plan));
    if (request.job == MEASURE) {
        *request.bytes = packer.plan.bytes;
        return LOWGEMM_OK;
    }
    const bool whole = request.job == PACK_NEW;
    const size_t n = source->contents.n, strips = divide_up(n, STRIP);
    TRY(whole ? check_pointer("weights", request.weights)
              : lowgemm_check_block(request.block, request.block_bytes, packer.plan.bytes));
    TRY(lowgemm_current_tier(&packer.tier));
    packer.first_strip = whole ? 0 : part_start(strips, request.part, request.parts);
    packer.end_strip = whole ? strips : part_start(strips, request.part + 1, request.parts);
    if (source->check)
        TRY(source->check(source->context, packer.first_strip * STRIP,
                          smaller(packer.end_strip * STRIP, n)));
    return whole ? pack_new(&packer, request.weights)
                 : pack_part(&packer, request.block, request.part == 0);
}
