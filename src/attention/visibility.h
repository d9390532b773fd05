/* What each query sees of a sheet of keys, from the causal rule, the list of cells and the mask. */
#ifndef LOWGEMM_ATTENTION_VISIBILITY_H
#define LOWGEMM_ATTENTION_VISIBILITY_H

#include "attention/problem.h"

/* The keys of a sheet that exist, and have a cell. */
static inline uint64_t present_keys(const Problem *p, size_t batch, size_t first_key) {
    const size_t count = first_key < p->keys ? smaller(SHEET, p->keys - first_key) : 0;
    uint64_t present = first_keys(count);
    if (!p->given.cells || !count) return present;
    const int32_t *cells = p->given.cells + batch * p->keys + first_key;
    int32_t signs = 0;
    for (size_t key = 0; key < count; key++) signs |= cells[key];
    for (size_t key = 0; signs < 0 && key < count; key++)
        present ^= (uint64_t)(cells[key] < 0) << key;
    return present;
}

static inline uint64_t causal_keys(const Problem *p, size_t query, size_t first_key) {
    if (!p->given.causal) return UINT64_MAX;
    const size_t later_queries = p->queries - 1 - query;
    return first_key + later_queries < p->keys ? first_keys(p->keys - later_queries - first_key)
                                               : 0;
}

INLINE uint32_t hidden_bits(lowgemm_type type) {
    return type == LOWGEMM_F32 ? 0xff800000 : type == LOWGEMM_F16 ? 0xfc00 : 0xff80;
}

/* Whether the mask hides every key of a split, which must exist. A window's other splits then cost
 * one comparison each: of their cells with those one further on. */
static inline bool hides_split(const Problem *p, const uint8_t *mask_row, size_t first_key) {
    const size_t size = size_of_type(p->given.mask.type);
    const uint8_t *cells = mask_row + first_key * size;
    return load_raw(cells, 0, size) == hidden_bits(p->given.mask.type) &&
           !memcmp(cells, cells + size, (smaller(SPLIT_KEYS, p->keys - first_key) - 1) * size);
}

/* Most sheets of a mask are all 0 or all -infinity, which whole words tell. */
INLINE Visibility read_mask(lowgemm_type type, const uint8_t *cells, size_t count,
                            uint64_t visible) {
    const size_t size = size_of_type(type);
    const uint32_t hidden = hidden_bits(type);
    if (count == SHEET) {
        const uint64_t all_hidden = hidden * (size == 2 ? 0x0001000100010001U : 0x100000001U);
        uint64_t any = 0, all = UINT64_MAX, word;
        for (size_t at = 0; at < SHEET * size; at += sizeof word) {
            memcpy(&word, cells + at, sizeof word);
            any |= word, all &= word;
        }
        if (!any) return (Visibility){visible, NULL};
        if (any == all_hidden && all == all_hidden) return (Visibility){0, NULL};
    }
    uint32_t hides = 0, adds = 0;
    for (size_t key = 0; key < count; key++) {
        const uint32_t cell = load_raw(cells, key, size);
        hides |= cell == hidden;
        adds |= cell == hidden ? 0 : cell;
    }
    for (size_t key = 0; hides && key < count; key++)
        visible &= ~((uint64_t)(load_raw(cells, key, size) == hidden) << key);
    return (Visibility){visible, adds ? cells : NULL};
}

/* `mask_row` is the query's whole row, or NULL. */
static inline Visibility visibility_of(const Problem *p, size_t query, const uint8_t *mask_row,
                                       size_t first_key, uint64_t present) {
    const uint64_t visible = present & causal_keys(p, query, first_key);
    if (!visible || !mask_row) return (Visibility){visible, NULL};
    const size_t count = smaller(SHEET, p->keys - first_key);
    const uint8_t *cells = mask_row + first_key * size_of_type(p->given.mask.type);
    switch (p->given.mask.type) {
    case LOWGEMM_F16: return read_mask(LOWGEMM_F16, cells, count, visible);
    case LOWGEMM_BF16: return read_mask(LOWGEMM_BF16, cells, count, visible);
    default: return read_mask(LOWGEMM_F32, cells, count, visible);
    }
}

#endif
