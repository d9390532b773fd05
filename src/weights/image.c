/* The image of bytes that holds packed weights: planning it, labelling it and adopting it. */
#include "base/errors.h"
#include "weights/weights.h"

#define IMAGE_MAGIC 0x6c6f7767656d6d57U
/* Raise it with every change to kernels/layout.h, kernels/codebooks.h or this file. */
enum { LAYOUT_VERSION = 2 };

/* A GGUF type brings its own encoding. All other sources are plain codes less a zero point. */
typedef struct {
    uint64_t magic;
    uint32_t version, n, k;
    uint16_t block;
    uint8_t bits, scales, offsets, has_order;
    uint8_t fused; /* how the column sums were rounded */
    char ggml_type[16];
} Header;
_Static_assert(sizeof(Header) <= LINE, "the header must fit before the strips");

lowgemm_status lowgemm_plan_image(const Contents *contents, ImagePlan *plan) {
    if (!lowgemm_plan_layout(&contents->encoding, contents->n, contents->k, &plan->layout))
        return FAIL(LOWGEMM_UNSUPPORTED, "source: no weight class has %d bits in blocks of %d",
                    contents->encoding.bits, contents->encoding.block);
    const size_t strips = divide_up(contents->n, STRIP), strip_bytes = plan->layout.strip_bytes;
    /* Padding can take a small source past a 32-bit address space. */
    if (strips > PTRDIFF_MAX / (strip_bytes + LINE))
        return FAIL(LOWGEMM_NO_MEMORY, "weights: %zu rows of %zu overflow the address space",
                    contents->n, contents->k);
    plan->strips_at = LINE;
    plan->sums_at = plan->strips_at + round_up(strips * strip_bytes, LINE);
    plan->order_at = plan->sums_at + strips * STRIP * sizeof(float);
    plan->bytes = plan->order_at + (contents->has_order ? contents->k * sizeof(uint32_t) : 0);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_check_image(const void *memory, size_t given, size_t needed) {
    if (given < needed)
        return FAIL(LOWGEMM_INVALID, "memory_bytes: expected at least %zu, got %zu", needed, given);
    if (gap_to(memory, sizeof(float)))
        return FAIL(LOWGEMM_INVALID, "memory: expected an alignment of %zu bytes", sizeof(float));
    return check_pointer("memory", memory);
}

void lowgemm_write_frame(const Source *source, const ImagePlan *plan, const Tier *tier,
                         uint8_t *image) {
    const Contents *contents = &source->contents;
    const uint32_t *order = source->order;
    Header header;
    memset(&header, 0, sizeof header); /* its padding too */
    header.magic = IMAGE_MAGIC;
    header.version = LAYOUT_VERSION;
    header.n = (uint32_t)contents->n;
    header.k = (uint32_t)contents->k;
    header.block = (uint16_t)contents->encoding.block;
    header.bits = (uint8_t)contents->encoding.bits;
    header.scales = (uint8_t)contents->encoding.scales;
    header.offsets = (uint8_t)contents->encoding.offsets;
    header.has_order = contents->has_order;
    header.fused = tier->kernels->fused;
    if (contents->ggml_type)
        strncpy(header.ggml_type, lowgemm_ggml_name(contents->ggml_type),
                sizeof header.ggml_type - 1);
    memset(image, 0, plan->strips_at);
    memcpy(image, &header, sizeof header);
    const size_t end = plan->strips_at + divide_up(contents->n, STRIP) * plan->layout.strip_bytes;
    memset(image + end, 0, plan->sums_at - end);
    if (contents->has_order) memcpy(image + plan->order_at, order, contents->k * sizeof *order);
}

static lowgemm_status damaged(const char *part) {
    return FAIL(LOWGEMM_INVALID, "memory: the %s of these packed weights is damaged", part);
}

static bool is_plain_encoding(const Header *header) {
    const bool bits = header->bits == 2 || header->bits == 4 || header->bits == 8;
    const bool block =
        header->block == 16 || (header->block && header->block % 32 == 0 && header->block <= SPAN);
    return bits && block && header->scales >= STORED_F32 && header->scales <= STORED_BF16 &&
           header->offsets != STORED_EXPONENT && header->offsets <= STORED_BF16;
}

static lowgemm_status read_header(const void *memory, const Tier *tier, Contents *contents) {
    Header header;
    memcpy(&header, memory, sizeof header);
    if (header.magic != IMAGE_MAGIC)
        return FAIL(LOWGEMM_INVALID, "memory: expected what lowgemm_pack wrote");
    if (header.version != LAYOUT_VERSION)
        return FAIL(LOWGEMM_UNSUPPORTED, "memory: expected layout version %d, got %lu",
                    LAYOUT_VERSION, (unsigned long)header.version);
    if (header.fused != tier->kernels->fused)
        return FAIL(LOWGEMM_UNSUPPORTED, "memory: packed by a tier that rounds otherwise than %s",
                    tier->name);
    if (lowgemm_check_shape(header.n, header.k) != LOWGEMM_OK) return damaged("shape");
    *contents = (Contents){.n = header.n, .k = header.k, .has_order = header.has_order};
    if (header.ggml_type[0]) {
        header.ggml_type[sizeof header.ggml_type - 1] = '\0';
        TRY(lowgemm_find_ggml_type(header.ggml_type, &contents->ggml_type));
        contents->encoding = contents->ggml_type->encoding;
        return header.k % weights_per_block(contents->ggml_type) ? damaged("shape") : LOWGEMM_OK;
    }
    if (!is_plain_encoding(&header)) return damaged("format");
    contents->encoding = (Encoding){.bits = header.bits,
                                    .scaling = ZERO_POINT,
                                    .block = header.block,
                                    .scales = (Storage)header.scales,
                                    .offsets = (Storage)header.offsets,
                                    .constant_offset = 1 << (header.bits - 1)};
    return LOWGEMM_OK;
}

/* An order that moves nothing needs no gather. */
static lowgemm_status adopt_order(const uint32_t *order, lowgemm_weights *weights) {
    for (size_t k = 0; k < weights->layout.k; k++) {
        if (order[k] >= weights->layout.k) return damaged("order");
        if (order[k] != k) weights->order = order;
    }
    return LOWGEMM_OK;
}

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 29;
}

static uint64_t input_key_of(const lowgemm_weights *weights) {
    uint64_t key = mix(mix(0, weights->layout.k), (uint64_t)weights->layout.encoding.block);
    /* Codebooks change kernel, and so the activations' arrangement, at another batch size. */
    if (weights->layout.encoding.codebook) key = mix(key, 1);
    for (size_t k = 0; weights->order && k < weights->layout.k; k++)
        key = mix(key, weights->order[k]);
    return key;
}

lowgemm_status lowgemm_adopt(const void *memory, size_t memory_bytes, lowgemm_weights **weights) {
    const Tier *tier;
    Contents contents;
    ImagePlan plan;
    TRY(check_pointer("weights", weights));
    TRY(lowgemm_check_image(memory, memory_bytes, sizeof(Header)));
    TRY(lowgemm_current_tier(&tier));
    TRY(read_header(memory, tier, &contents));
    TRY(lowgemm_plan_image(&contents, &plan));
    TRY(lowgemm_check_image(memory, memory_bytes, plan.bytes));

    const uint8_t *image = memory;
    lowgemm_weights own = {.layout = plan.layout,
                           .tier = tier,
                           .ggml_type = contents.ggml_type,
                           .packed = image + plan.strips_at,
                           .column_sums = (const float *)(const void *)(image + plan.sums_at),
                           .bytes = plan.bytes};
    if (contents.has_order)
        TRY(adopt_order((const uint32_t *)(const void *)(image + plan.order_at), &own));
    own.input_key = input_key_of(&own);
    return lowgemm_make_handle(&own, weights);
}
