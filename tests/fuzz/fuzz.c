/* A libFuzzer target for the C API. Each input picks one operation, and then its arguments. */
#include "fuzz.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char doing[200];
Random seeded;

void failed(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: %s [%s] [%s]\n", file, line, condition, doing, lowgemm_last_error());
    abort();
}

bool same_number(float a, float b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

bool rounds_as(const Tier *tier, bool fused) {
    const TierInfo info = lowgemm_tier_info(tier);
    return info.runnable && info.fused == fused;
}

/* ---- Drawing ---- */

static const uint8_t *input, *input_end;

size_t draw(size_t limit) {
    size_t value = 0;
    for (size_t range = 1; range < limit; range <<= 8)
        value = value << 8 | (input < input_end ? *input++ : random_below(&seeded, 256));
    return value % limit;
}

bool rarely(void) {
    return draw(16) == 15;
}

size_t spoiled(size_t value) {
    size_t choices[] = {value + 1, value - 1, value / 2, draw(9), value + ((size_t)1 << 62),
                        ~value};
    return choices[draw(COUNT(choices))];
}

void overwrite(void *data, size_t bytes) {
    for (size_t times = draw(4); times > 1 && bytes; times--) {
        uint8_t pattern[4];
        size_t period = 1 + draw(sizeof pattern);
        for (size_t i = 0; i < period; i++) pattern[i] = (uint8_t)draw(256);
        size_t start = draw(1 << 16) % bytes;
        size_t length = period << draw(16);
        for (size_t at = start; at < bytes && at < start + length; at++)
            ((uint8_t *)data)[at] = pattern[(at - start) % period];
    }
}

const Format *draw_format(void) {
    static size_t starts[FAMILY_XNNPACK + 2];
    if (!starts[1])
        for (size_t i = 0; format_at(i); i++) starts[format_at(i)->family + 1] = i + 1;
    size_t family = draw(FAMILY_XNNPACK + 1);
    return format_at(starts[family] + draw(1 << 16) % (starts[family + 1] - starts[family]));
}

/* ---- Memory ---- */

static void *blocks[256];
static size_t block_count;

void *poisoned(size_t bytes) {
    check(block_count < COUNT(blocks));
    return blocks[block_count++] = memset(allocate(bytes, 1), POISON, bytes);
}

bool is_untouched(const void *data, size_t bytes) {
    const uint8_t *first = data;
    return !bytes || (*first == POISON && memcmp(first, first + 1, bytes - 1) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static void (*const operations[])(bool) = {fuzz_product, fuzz_product, fuzz_attention,
                                               fuzz_experts};
    input = data;
    input_end = data + size;
    seeded = (Random){hash_bytes(HASH_START, data, size < 4 ? size : 4)};
    void (*const operation)(bool) = operations[draw(COUNT(operations))];
    operation(!rarely());
    while (block_count) free(blocks[--block_count]);
    return 0;
}
