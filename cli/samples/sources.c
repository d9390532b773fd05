#include "samples/sources.h"

#include <string.h>

/* As bytes of codes or sub-scales, these hold the ends of every signed and unsigned range. */
static const unsigned char extreme_bytes[] = {0xff, 0x00, 0x80, 0x7f, 0x88, 0x77};

static unsigned char extreme_byte(size_t channel) {
    return extreme_bytes[channel % COUNT(extreme_bytes)];
}

static size_t divide_up(size_t a, size_t b) {
    return (a + b - 1) / b;
}

/* Most go against the page after them, since reading too far is the likelier fault. */
static void place(Tensor *tensor, size_t bytes, Random *random) {
    tensor->bytes = bytes;
    tensor->data = guarded_place(&tensor->region, bytes, random_below(random, 4) != 0);
}

static float make_scale(Fill fill, Random *random) {
    float scale = (float)((1 << 22) + random_below(random, 3 << 22)) * 0x1p-35F;
    if (fill == FILL_EXTREME) return scale;
    size_t draw = random_below(random, 32);
    if (fill == FILL_ODD && draw < 4) scale *= draw < 2 ? 0.0F : 0x1p-8F;
    return draw % 2 ? -scale : scale;
}

/* `flip` is 0 for codes, and 0xff for the zero points that lie farthest from them. */
static void make_packed(Tensor *tensor, size_t n, size_t row_bytes, unsigned char flip, Fill fill,
                        Random *random) {
    place(tensor, n * row_bytes, random);
    if (fill != FILL_EXTREME) {
        random_bytes(random, tensor->data, tensor->bytes);
        return;
    }
    for (size_t channel = 0; channel < n; channel++)
        memset(tensor->data + channel * row_bytes, extreme_byte(channel) ^ flip, row_bytes);
}

void store_ggml_scale(GgmlBlockInfo info, unsigned char *block, size_t index, float value) {
    unsigned char half[2], *scales = block + info.scale_offset;
    store_element(LOWGEMM_F16, info.scattered ? half : scales, index, value);
    for (size_t i = 0; info.scattered && i < 4; i++)
        scales[2 * i + 1] =
            (unsigned char)((scales[2 * i + 1] & 15) | half[i / 2] >> i % 2 * 4 << 4);
}

static void make_ggml(Source *source, Fill fill, Random *random) {
    GgmlBlockInfo info = source->format->ggml;
    size_t blocks = source->k / info.weights;
    make_packed(&source->codes, source->n, blocks * info.bytes, 0, fill, random);
    for (size_t channel = 0; channel < source->n; channel++) {
        /* Later channels change byte part way, to pair extreme codes with other sub-scales. */
        bool split = fill == FILL_EXTREME && channel >= COUNT(extreme_bytes);
        size_t cut = split ? 16 * random_below(random, info.bytes / 16 + 1) : info.bytes;
        unsigned char tail = extreme_byte(channel / COUNT(extreme_bytes));
        for (size_t b = 0; b < blocks; b++) {
            unsigned char *block = source->codes.data + (channel * blocks + b) * info.bytes;
            memset(block + cut, tail, info.bytes - cut);
            for (size_t i = 0; i < info.scale_count; i++) {
                if (info.scale_bytes == 1)
                    block[info.scale_offset + i] =
                        (unsigned char)(127 - 12 + random_below(random, 3));
                else
                    store_ggml_scale(info, block, i, make_scale(fill, random));
            }
        }
    }
}

static void make_float_zero_points(Source *source, size_t blocks, Fill fill, Random *random) {
    lowgemm_type type = source->format->zero_point_type;
    size_t top = ((size_t)1 << source->format->bits) - 1;
    place(&source->zero_points, source->n * blocks * element_bytes(type), random);
    for (size_t i = 0; i < source->n * blocks; i++) {
        float value = fill == FILL_EXTREME ? (float)(~(size_t)extreme_byte(i / blocks) & top)
                                           : (float)random_below(random, top << 16) * 0x1p-16F;
        store_element(type, source->zero_points.data, i, value);
    }
}

static void make_g_idx(Source *source, Random *random) {
    place(&source->g_idx, source->k * sizeof(int32_t), random);
    int32_t *blocks = (int32_t *)source->g_idx.data;
    for (size_t k = 0; k < source->k; k++) {
        size_t other = random_below(random, k + 1);
        blocks[k] = blocks[other];
        blocks[other] = (int32_t)(k / source->format->block_size);
    }
}

static void make_tensors(Source *source, Fill fill, Random *random) {
    const Format *format = source->format;
    bool nbits = format->family == FAMILY_NBITS;
    size_t n = source->n;
    size_t blocks = format->block_size ? divide_up(source->k, format->block_size) : 1;
    size_t stored_k = nbits ? blocks * format->block_size : source->k;
    make_packed(&source->codes, n, divide_up(stored_k * format->bits, 8), 0, fill, random);

    place(&source->scales, n * blocks * element_bytes(format->scale_type), random);
    for (size_t i = 0; i < n * blocks; i++)
        store_element(format->scale_type, source->scales.data, i, make_scale(fill, random));

    if (format->g_idx) make_g_idx(source, random);
    if (!nbits || !format->zero_points) return;
    if (format->zero_point_type == LOWGEMM_PACKED)
        make_packed(&source->zero_points, n, divide_up(blocks * format->bits, 8), 0xff, fill,
                    random);
    else
        make_float_zero_points(source, blocks, fill, random);
}

void source_make(Source *source, const Format *format, size_t n, size_t k, Fill fill,
                 Random *random) {
    *source = (Source){.format = format,
                       .n = n,
                       .k = k,
                       .codes.region = source->codes.region,
                       .scales.region = source->scales.region,
                       .zero_points.region = source->zero_points.region,
                       .g_idx.region = source->g_idx.region};
    if (format->family == FAMILY_GGML)
        make_ggml(source, fill, random);
    else
        make_tensors(source, fill, random);
}

void source_describe(const Source *source, Description *to) {
    const Format *format = source->format;
    to->any = (lowgemm_source){.struct_size = sizeof to->any};
    if (format->family == FAMILY_GGML) {
        to->any.ggml = &to->ggml;
        to->ggml = (lowgemm_ggml){sizeof to->ggml, source->n,          source->k,
                                  format->name,    source->codes.data, source->codes.bytes};
        return;
    }
    if (format->family == FAMILY_XNNPACK) {
        to->any.xnnpack = &to->xnnpack;
        to->xnnpack = (lowgemm_xnnpack){
            .struct_size = sizeof to->xnnpack,
            .n = source->n,
            .k = source->k,
            .bits = format->bits,
            .block_size = format->block_size,
            .zero_point = format->zero_points ? (format->bits == 8 ? 128 : 8) : 0,
            .codes = source->codes.data,
            .codes_bytes = source->codes.bytes,
            .scales = source->scales.data,
            .scales_bytes = source->scales.bytes,
            .scale_type = format->scale_type,
        };
        return;
    }
    to->any.nbits = &to->nbits;
    to->nbits = (lowgemm_nbits){
        .struct_size = sizeof to->nbits,
        .n = source->n,
        .k = source->k,
        .bits = format->bits,
        .block_size = format->block_size,
        .codes = source->codes.data,
        .codes_bytes = source->codes.bytes,
        .scales = source->scales.data,
        .scales_bytes = source->scales.bytes,
        .zero_points = source->zero_points.data,
        .zero_points_bytes = source->zero_points.bytes,
        .g_idx = source->g_idx.data,
        .g_idx_bytes = source->g_idx.bytes,
        .scale_type = format->scale_type,
        .zero_point_type = format->zero_point_type,
    };
}

lowgemm_status source_pack(const Source *source, lowgemm_weights **weights) {
    Description d;
    source_describe(source, &d);
    if (d.any.nbits) return lowgemm_from_nbits(&d.nbits, weights);
    if (d.any.xnnpack) return lowgemm_from_xnnpack(&d.xnnpack, weights);
    return lowgemm_from_ggml(d.ggml.type, d.ggml.data, d.ggml.data_bytes, source->n, source->k,
                             weights);
}

size_t source_bytes(const Source *source) {
    return source->codes.bytes + source->scales.bytes + source->zero_points.bytes +
           source->g_idx.bytes;
}

void source_free(Source *source) {
    guarded_free(&source->codes.region);
    guarded_free(&source->scales.region);
    guarded_free(&source->zero_points.region);
    guarded_free(&source->g_idx.region);
    *source = (Source){0};
}
