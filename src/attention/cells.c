#include "attention/cells.h"

/* So much can wait in the L2 cache, beside what is in use. */
enum { MOST_AHEAD_BYTES = 256 << 10 };

static const lowgemm_tensor *tensor_of(const Problem *p, int cache) {
    return cache == KEYS ? &p->given.k : &p->given.v;
}

static size_t row_bytes_of(const lowgemm_tensor *tensor) {
    return cell_bytes(tensor->type, tensor->shape[COLUMNS]);
}

void lowgemm_find_cells(const Problem *p, size_t batch, size_t first_key, Offsets *offsets) {
    const int32_t *cells = p->given.cells ? p->given.cells + batch * p->keys : NULL;
    const size_t k_stride = p->given.k.byte_strides[ROWS], v_stride = p->given.v.byte_strides[ROWS];
    for (size_t i = 0, key = first_key, keys = p->keys; i < SHEET; i++, key++) {
        size_t cell = key < keys ? key : 0;
        if (cells && key < keys) cell = cells[key] < 0 ? 0 : (size_t)cells[key];
        offsets->of[KEYS][i] = cell * k_stride;
        offsets->of[VALUES][i] = cell * v_stride;
    }
}

/* The padded rows' offsets come first. */
size_t lowgemm_padding_bytes(const Problem *p, int cache) {
    const lowgemm_tensor *tensor = tensor_of(p, cache);
    const size_t size = tensor->shape[COLUMNS];
    if (size % HEAD_STEP == 0) return 0;
    return SHEET * (sizeof(size_t) + cell_bytes(tensor->type, round_up(size, HEAD_STEP)));
}

Cells lowgemm_cells_of(const Problem *p, int cache, Heads heads, size_t head,
                       const Offsets *offsets, uint8_t *padding) {
    const lowgemm_tensor *tensor = tensor_of(p, cache);
    const uint8_t *base = row_of(tensor, heads.batch, heads.first + head, 0);
    const size_t size = round_up(tensor->shape[COLUMNS], HEAD_STEP);
    if (size == tensor->shape[COLUMNS])
        return (Cells){base, offsets->of[cache], size, tensor->type};

    size_t *copies = memset(padding, 0, lowgemm_padding_bytes(p, cache));
    for (size_t key = 0; key < SHEET; key++) {
        copies[key] = SHEET * sizeof *copies + key * cell_bytes(tensor->type, size);
        memcpy(padding + copies[key], base + offsets->of[cache][key], row_bytes_of(tensor));
    }
    return (Cells){padding, copies, size, tensor->type};
}

/* Whether each value is a part of its key. Then each product fetches half of the next keys. */
static bool is_latent(const Problem *p) {
    const lowgemm_tensor *k = &p->given.k, *v = &p->given.v;
    return (uintptr_t)v->data - (uintptr_t)k->data < row_bytes_of(k) &&
           !memcmp(k->byte_strides, v->byte_strides, sizeof k->byte_strides);
}

/* Where a key's heads lie side by side, one head's rows are short and far apart, and memory gives
 * those slowly. So a few heads form a party, and each fetches a share of the next party's keys. */
void lowgemm_find_ahead(const Problem *p, Heads heads, size_t head, const Offsets *now,
                        const Offsets *next, Stretches ahead[CACHES]) {
    const size_t bytes[CACHES] = {row_bytes_of(&p->given.k), row_bytes_of(&p->given.v)};
    const bool side_by_side = p->given.k.byte_strides[HEADS] == bytes[KEYS] &&
                              p->given.v.byte_strides[HEADS] == bytes[VALUES];
    size_t party = 1;
    while (side_by_side && heads.count % (2 * party) == 0 &&
           2 * party * SHEET * (bytes[KEYS] + bytes[VALUES]) <= MOST_AHEAD_BYTES &&
           2 * party <= SHEET)
        party *= 2;
    const bool latent = is_latent(p) && party == 1;
    const size_t share = SHEET / (latent ? CACHES : party);
    const size_t following = (head - head % party + party) % heads.count;
    const Offsets *offsets = following ? now : next;
    for (int cache = KEYS; cache < CACHES; cache++) {
        const int source = latent ? KEYS : cache;
        const lowgemm_tensor *tensor = tensor_of(p, source);
        const size_t first_key = (latent ? (size_t)cache : head % party) * share;
        ahead[cache] = (Stretches){0};
        if (!offsets) continue;
        const size_t *first = offsets->of[source] + first_key, length = party * bytes[source];
        const bool joined = first[share - 1] - first[0] == (share - 1) * length &&
                            tensor->byte_strides[ROWS] == length;
        ahead[cache] = (Stretches){row_of(tensor, heads.batch, heads.first + following, 0), first,
                                   first + (joined ? 1 : share), joined ? share * length : length};
    }
}
