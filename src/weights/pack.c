/* Packs a source, one span of one strip at a time, so that no unpacked copy ever exists. */
#include "base/errors.h"
#include "base/float_state.h"
#include "job/job.h"
#include "kernels/codebooks.h"
#include "weights/weights.h"

#include <stdlib.h>

enum { STRIPS_PER_BATCH = 4 };
enum { WORK_PER_CODE = 32, WORK_PER_FLOAT = 512, FLOATS_PER_CHECK = 1 << 20 };

typedef struct {
    Call call;
    Source source;
    const Tier *tier;
    const Kernel *kernel; /* for one row, which pads none */
    ImagePlan plan;
    uint8_t *image;
    /* A prepared row of ones, whose product with the weights is the column sums. Unless K ends
     * inside a block, one span serves for all. That spares the heap, where each of a host's threads
     * could get an arena of its own. */
    const Int8Span *ones;
    uint8_t *heap;
    _Alignas(LINE) Int8Span one;
} Packer;

/* Padding meets activations of zero, so any finite weight will do. */
static void pad_span(const Layout *layout, size_t count, Decoded *span) {
    const Encoding *encoding = &layout->encoding;
    memset(span->codes + count, encoding->table ? 0 : encoding->constant_offset,
           layout->last.k - count);
    for (size_t b = divide_up(count, (size_t)encoding->block); b < layout->last.blocks; b++)
        span->scales[b] = span->offsets[b] = 0;
}

/* Columns past the last one keep scales of zero. */
static void pack_strip(const Packer *packer, size_t strip, uint8_t *strips) {
    const Source *source = &packer->source;
    const Layout *layout = &packer->plan.layout;
    size_t first = strip * STRIP, columns = smaller(STRIP, layout->n - first);
    Decoded decoded[STRIP] = {0};
    for (size_t span = 0; span < layout->spans; span++) {
        const SpanShape *shape = shape_of_span(layout, span);
        uint8_t *packed = strips + span_start(layout, strip, span);
        size_t count = real_k_of_span(layout, span), first_k = span * layout->full.k;
        source->decode(source, (Piece){first, columns, first_k, count}, decoded);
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

/* Each batch of strips is summed while it is still in the CPU's cache. */
static void pack_part(const Packer *packer, size_t part, size_t parts) {
    const Layout *layout = &packer->plan.layout;
    const size_t all = divide_up(layout->n, STRIP), end = part_start(all, part + 1, parts);
    uint8_t *strips = packer->image + packer->plan.strips_at;
    float *sums = (float *)(void *)(packer->image + packer->plan.sums_at);
    if (part == 0) lowgemm_write_frame(&packer->source, &packer->plan, packer->tier, packer->image);
    for (size_t first = part_start(all, part, parts); first < end; first += STRIPS_PER_BATCH) {
        size_t count = smaller(STRIPS_PER_BATCH, end - first);
        for (size_t strip = first; strip < first + count; strip++)
            pack_strip(packer, strip, strips);
        packer->kernel->run(&(Task){.layout = layout,
                                    .packed = strips + first * layout->strip_bytes,
                                    .strips = count,
                                    .prepared = (const uint8_t *)packer->ones,
                                    .span_stride = packer->heap ? sizeof(Int8Span) : 0,
                                    .rows = 1,
                                    .totals = sums + first * STRIP});
    }
}

static lowgemm_status prepare_ones(Packer *packer) {
    const Layout *whole = &packer->plan.layout;
    const size_t spans = whole->k % (size_t)whole->encoding.block ? whole->spans : 1;
    Int8Span *to = &packer->one;
    if (spans > 1) {
        packer->heap = malloc(LINE + spans * sizeof *to);
        if (!packer->heap)
            return FAIL(LOWGEMM_NO_MEMORY, "weights: no memory for a row of %zu", whole->k);
        to = (Int8Span *)(void *)(packer->heap + gap_to(packer->heap, LINE));
    }
    packer->ones = to;
    FloatState caller = enter_default_float_state();
    for (size_t span = 0; span < spans; span++) {
        int8_t ones[SPAN];
        Layout layout;
        lowgemm_plan_layout(&whole->encoding, 1, real_k_of_span(whole, span), &layout);
        packer->tier->kernels->prepare(&(RowJob){.layout = &layout,
                                                 .x = memset(ones, 1, sizeof ones),
                                                 .type = LOWGEMM_I8,
                                                 .compute = LOWGEMM_COMPUTE_INT8_ROW,
                                                 .arrange = packer->kernel->arrange,
                                                 .prepared = (uint8_t *)&to[span]});
    }
    restore_float_state(caller);
    return LOWGEMM_OK;
}

/* `packer` starts as zeros, and must be closed even if this fails. */
static lowgemm_status open_packer(const lowgemm_source *source, Packer *packer) {
    TRY(lowgemm_read_source(source, true, &packer->source));
    TRY(lowgemm_plan_image(&packer->source.contents, &packer->plan));
    TRY(lowgemm_current_tier(&packer->tier));
    packer->kernel =
        lowgemm_find_kernel(packer->tier, packer->plan.layout.class_id, LOWGEMM_COMPUTE_INT8, 1);
    return prepare_ones(packer);
}

static void close_packer(const Packer *packer) {
    free(packer->source.order);
    free(packer->heap);
}

/* ---- As a job ---- */

static lowgemm_status check(const Call *call, size_t part, size_t parts) {
    const Source *source = &((const Packer *)call)->source;
    const size_t n = source->contents.n, strips = divide_up(n, STRIP);
    if (!source->check) return LOWGEMM_OK;
    return source->check(source, part_start(strips, part, parts) * STRIP,
                         smaller(part_start(strips, part + 1, parts) * STRIP, n));
}

static void start(Job *job) {
    const size_t strips = divide_up(job->rows, STRIP);
    const size_t parts = lowgemm_parts_for(job->call->work, strips, job->threads);
    add_stage(job, 0, smaller(larger(parts, parts_to_poll(job, job->call->work)), strips));
}

static void run(Job *job, Part part) {
    pack_part((const Packer *)job->call, part.index, part.count);
}

static const Operation PACKING = {.check = check, .start = start, .run = run};

/* ---- The calls ---- */

static lowgemm_status pack_new(Packer *packer, const lowgemm_executor *executor,
                               lowgemm_weights **weights) {
    const Source *source = &packer->source;
    const uint64_t count = (uint64_t)source->contents.n * source->contents.k;
    packer->call = (Call){.operation = &PACKING,
                          .rows = source->contents.n,
                          .work = count * (source->check ? WORK_PER_FLOAT : WORK_PER_CODE),
                          .check_parts = source->check ? (size_t)(count / FLOATS_PER_CHECK) : 0};
    TRY(check_pointer("weights", weights));
    const size_t bytes = packer->plan.bytes;
    const Allocation image = lowgemm_allocate(bytes);
    if (!image.start) return FAIL(LOWGEMM_NO_MEMORY, "weights: no memory for %zu bytes", bytes);
    packer->image = image.start;
    lowgemm_status status = lowgemm_execute(&packer->call, executor);
    if (status == LOWGEMM_OK) status = lowgemm_adopt(image.start, bytes, weights);
    if (status == LOWGEMM_OK)
        (*weights)->owned = image;
    else
        lowgemm_release(image);
    return status;
}

lowgemm_status lowgemm_pack_on(const lowgemm_source *source, const lowgemm_executor *executor,
                               lowgemm_weights **weights) {
    Packer packer = {0};
    lowgemm_status status = open_packer(source, &packer);
    if (status == LOWGEMM_OK) status = pack_new(&packer, executor, weights);
    close_packer(&packer);
    return status;
}

static lowgemm_status pack_here(lowgemm_source source, lowgemm_weights **weights) {
    TRY(check_pointer(
        "source", source.nbits || source.xnnpack || source.matrix || source.ggml ? &source : NULL));
    source.struct_size = sizeof source;
    return lowgemm_pack_on(&source, &(lowgemm_executor){.struct_size = sizeof(lowgemm_executor)},
                           weights);
}

lowgemm_status lowgemm_from_nbits(const lowgemm_nbits *source, lowgemm_weights **weights) {
    return pack_here((lowgemm_source){.nbits = source}, weights);
}

lowgemm_status lowgemm_from_xnnpack(const lowgemm_xnnpack *source, lowgemm_weights **weights) {
    return pack_here((lowgemm_source){.xnnpack = source}, weights);
}

lowgemm_status lowgemm_quantize(const lowgemm_matrix *source, lowgemm_weights **weights) {
    return pack_here((lowgemm_source){.matrix = source}, weights);
}

lowgemm_status lowgemm_from_ggml(const char *type, const void *data, size_t data_bytes, size_t n,
                                 size_t k, lowgemm_weights **weights) {
    const lowgemm_ggml source = {sizeof source, n, k, type, data, data_bytes};
    return pack_here((lowgemm_source){.ggml = &source}, weights);
}

lowgemm_status lowgemm_packed_bytes(const lowgemm_source *source, size_t *bytes) {
    Source own;
    ImagePlan plan;
    TRY(check_pointer("bytes", bytes));
    TRY(lowgemm_read_source(source, false, &own));
    TRY(lowgemm_plan_image(&own.contents, &plan));
    *bytes = plan.bytes;
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_pack(const lowgemm_source *source, void *memory, size_t memory_bytes,
                            size_t part, size_t parts) {
    TRY(check_part(part, parts));
    Packer packer = {.image = memory};
    lowgemm_status status = open_packer(source, &packer);
    if (status == LOWGEMM_OK) status = lowgemm_check_image(memory, memory_bytes, packer.plan.bytes);
    if (status == LOWGEMM_OK) status = check(&packer.call, part, parts);
    FloatState caller = enter_default_float_state();
    if (status == LOWGEMM_OK) pack_part(&packer, part, parts);
    restore_float_state(caller);
    close_packer(&packer);
    return status;
}
