#include "samples/formats.h"

#include <stdio.h>

#include "base/data.h"
#include "base/system.h"

static Format formats[1024];
static size_t format_count;

static const char *const scale_suffixes[FLOAT_TYPES] = {"", "-f16", "-bf16"};

static Format *add(Format format) {
    if (format_count == COUNT(formats)) die("the list of formats is full");
    formats[format_count] = format;
    return &formats[format_count++];
}

static void add_ggml(size_t index) {
    GgmlBlockInfo block = lowgemm_ggml_block(index);
    Format *format = add((Format){
        .family = FAMILY_GGML, .k_multiple = block.weights, .principal = true, .ggml = block});
    snprintf(format->name, sizeof format->name, "%s", lowgemm_ggml_type(index));
}

static void add_nbits(size_t bits, size_t block_size) {
    static const struct {
        const char *suffix;
        lowgemm_type type;
    } kinds[] = {{"", LOWGEMM_F32},
                 {"-zp", LOWGEMM_PACKED},
                 {"-zpf32", LOWGEMM_F32},
                 {"-zpf16", LOWGEMM_F16},
                 {"-zpbf16", LOWGEMM_BF16}};
    /* The principal forms take turns at the scale types, and at the types of float zero points. */
    size_t turn = (bits + block_size / 16) % FLOAT_TYPES;
    for (size_t kind = 0; kind < COUNT(kinds); kind++)
        for (size_t scale = 0; scale < FLOAT_TYPES; scale++)
            for (int g_idx = 0; g_idx < 2; g_idx++) {
                bool in_turn =
                    scale == (turn + kind) % FLOAT_TYPES && (kind < 2 || kind == 2 + turn);
                bool wanted = !g_idx || (kind == 1 && block_size == 16 * bits);
                Format *format = add((Format){.family = FAMILY_NBITS,
                                              .k_multiple = g_idx ? block_size : 1,
                                              .principal = in_turn && wanted,
                                              .bits = bits,
                                              .block_size = block_size,
                                              .scale_type = (lowgemm_type)scale,
                                              .zero_points = kind > 0,
                                              .zero_point_type = kinds[kind].type,
                                              .g_idx = g_idx});
                snprintf(format->name, sizeof format->name, "nbits%zu-%zu%s%s%s", bits, block_size,
                         kinds[kind].suffix, scale_suffixes[scale], g_idx ? "-gidx" : "");
            }
}

static void add_xnnpack(size_t bits, size_t block_size, size_t turn) {
    char block[24] = "";
    if (block_size) snprintf(block, sizeof block, "-%zu", block_size);
    for (size_t is_unsigned = 0; is_unsigned < 2; is_unsigned++)
        for (size_t scale = 0; scale < FLOAT_TYPES; scale++) {
            Format *format =
                add((Format){.family = FAMILY_XNNPACK,
                             .k_multiple = block_size ? block_size : 1,
                             .principal = scale == turn % FLOAT_TYPES && is_unsigned == turn % 2,
                             .bits = bits,
                             .block_size = block_size,
                             .scale_type = (lowgemm_type)scale,
                             .zero_points = is_unsigned});
            snprintf(format->name, sizeof format->name, "q%c%zuw%s%s%s", block_size ? 'b' : 'c',
                     bits, block, is_unsigned ? "-u" : "", scale_suffixes[scale]);
        }
}

static void list_formats(void) {
    for (size_t i = 0; lowgemm_ggml_type(i); i++) add_ggml(i);
    for (size_t bits = 2; bits <= 8; bits *= 2)
        for (size_t block_size = 16; block_size <= 256; block_size *= 2)
            add_nbits(bits, block_size);
    /* Blocks that are no power of two, and blocks of several activation blocks. */
    static const size_t xnnpack_blocks[] = {0, 32, 96, 256, 320, 512};
    for (size_t bits = 4; bits <= 8; bits *= 2)
        for (size_t i = 0; i < COUNT(xnnpack_blocks); i++)
            add_xnnpack(bits, xnnpack_blocks[i], i + bits / 4);
}

const Format *format_at(size_t index) {
    if (!format_count) list_formats();
    return index < format_count ? &formats[index] : NULL;
}

const char *format_name(size_t index) {
    const Format *format = format_at(index);
    return format ? format->name : NULL;
}
