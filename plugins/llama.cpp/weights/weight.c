#include "weights/weight.h"

#include <stdlib.h>
#include <string.h>

#include "os/pages.h"

/* Views beyond this many times their tensor's size are left to the host. */
enum { VIEW_BUDGET = 2 };

struct View {
    View *next;
    ggml_tensor shape;
    Matrices matrices;
    char memory[];
};

atomic_size_t weights_epoch;

/* ---- The source's bytes ---- */

static char *range_start(const Weight *weight) {
    return weight->pages ? weight->pages : weight->source;
}

static size_t range_bytes(const Weight *weight) {
    return weight->pages ? weight->pages_bytes : weight_source_bytes(weight);
}

static void give_up_source(Weight *weight) {
    fence_pages(range_start(weight), range_bytes(weight));
    weight->source_is = GIVEN_UP;
}

static void open_source(const Weight *weight) {
    char *start = range_start(weight);
    const size_t bytes = range_bytes(weight);
    if (!(weight->source_is == IN_FILE ? make_pages_private : open_pages)(start, bytes))
        give_up("there is no memory for a weight's own bytes");
}

static void read_packed(const Weight *weight, char *to, size_t offset, size_t size) {
    const ggml_tensor *shape = &weight->shape;
    const size_t row_bytes = ggml.row_size(shape->type, shape->ne[0]);
    char *blocks = allocate(row_bytes, 1);
    for (size_t row = offset / row_bytes, done = 0; done < size; row++) {
        expect(lowgemm_to_ggml(weight->packed.stack, row, 1, blocks, row_bytes));
        const size_t skip = (offset + done) % row_bytes,
                     count = least(size - done, row_bytes - skip);
        memcpy(to + done, blocks + skip, count);
        done += count;
    }
    free(blocks);
}

static void read_source(const Weight *weight, char *to, size_t offset, size_t size) {
    if (weight->source_is == GIVEN_UP)
        read_packed(weight, to, offset, size);
    else if (weight->source_is == BLANK)
        memset(to, 0, size);
    else
        memcpy(to, weight->source + offset, size);
}

static void bring_into_memory(Weight *weight) {
    if (weight->source_is == IN_MEMORY) return;
    open_source(weight);
    if (weight->source_is == GIVEN_UP)
        read_packed(weight, weight->source, 0, weight_source_bytes(weight));
    weight->source_is = IN_MEMORY;
    weight->may_move = false;
}

static char *about_to_write(Weight *weight) {
    bring_into_memory(weight);
    if (weight->slot && !weight->is_stale) weights_epoch++;
    weight->is_stale = true;
    return weight->source;
}

/* ---- The packed matrices ---- */

static void pack_view(const Weight *weight, View *view) {
    const ggml_tensor *use = &view->shape;
    const size_t row_bytes = ggml.row_size(use->type, use->ne[0]);
    char *blocks = allocate(row_count(use), row_bytes);
    for (int64_t row = 0; row < row_count(use); row++) {
        const size_t offset = offset_of_row(use, row % use->ne[1], row / use->ne[1] % use->ne[2],
                                            row / use->ne[1] / use->ne[2]);
        read_source(weight, blocks + row * row_bytes, offset, row_bytes);
    }
    pack(use, blocks, view->memory);
    free(blocks);
}

/* A cached weight's pages are copied as they are written, and the file stays as it is. */
static void pack_again(Weight *weight, const char *from) {
    if (!unseal(weight->slot, packed_bytes(&weight->shape)))
        give_up("there is no memory to change a weight in");
    pack(&weight->shape, from, weight->slot);
    for (View *view = weight->views; view; view = view->next) pack_view(weight, view);
    weight->is_stale = false;
}

static void drop_packed(Weight *weight) {
    release(&weight->packed);
    while (weight->views) {
        View *view = weight->views;
        weight->views = view->next;
        release(&view->matrices);
        free(view);
    }
    weight->view_bytes = 0;
    weight->slot = NULL;
    weights_epoch++;
}

static View *find_or_pack_view(Weight *weight, const ggml_tensor *use) {
    for (View *view = weight->views; view; view = view->next)
        if (have_one_layout(&view->shape, use) && view->shape.view_offs == use->view_offs)
            return view;
    const size_t bytes = packed_bytes(use);
    if (!bytes || weight->view_bytes > VIEW_BUDGET * packed_bytes(&weight->shape)) return NULL;
    note("packing a view of %s as well, %.2f MiB", weight->shape.name, mebibytes(bytes));
    View *view = allocate(1, sizeof *view + bytes);
    view->next = weight->views;
    view->shape = *use;
    pack_view(weight, view);
    view->matrices = adopt(use, view->memory);
    weight->view_bytes += bytes;
    return weight->views = view;
}

static const Matrices *find_matrices(Weight *weight, const ggml_tensor *use) {
    if (!weight->slot || weight->is_written_by_graphs) return NULL;
    if (weight->is_stale) pack_again(weight, weight->source);
    if (!use->view_src || (have_one_layout(use, &weight->shape) && !use->view_offs))
        return &weight->packed;
    /* Under a limit, the host needs no more memory for a view. */
    if (use->type != weight->shape.type || !is_packable(use) || host.is_limited) return NULL;
    const View *view = find_or_pack_view(weight, use);
    return view && view->matrices.count ? &view->matrices : NULL;
}

static void set_slot(Weight *weight, char *slot) {
    weight->packed = adopt(&weight->shape, slot);
    if (!weight->packed.count) give_up(lowgemm_last_error());
    weight->slot = slot;
    weight->is_stale = weight->may_move = false;
    if (weight->source_is != IN_FILE) give_up_source(weight);
    weights_epoch++;
}

/* ---- Its life ---- */

Weight *weight_in_place(const ggml_tensor *tensor, const Lot *lot) {
    Weight *weight = allocate(1, sizeof *weight);
    *weight = (Weight){.tensor = tensor,
                       .shape = *tensor,
                       .lot = lot,
                       .source_is = IN_MEMORY,
                       .source = tensor->data,
                       .mutex = UNLOCKED};
    weights_epoch++;
    return weight;
}

Weight *weight_new(const ggml_tensor *tensor, const Lot *lot) {
    const size_t bytes = whole_pages(most(ggml.nbytes(tensor), 1));
    char *pages = new_sealed_pages(bytes);
    if (!pages) return NULL;
    prefer_huge_pages(pages, bytes);
    Weight *weight = weight_in_place(tensor, lot);
    weight->source_is = BLANK;
    weight->source = weight->pages = pages;
    weight->pages_bytes = bytes;
    weight->may_move = true;
    return weight;
}

void weight_free(Weight *weight) {
    drop_packed(weight);
    if (!weight->pages && weight->source_is == GIVEN_UP) open_source(weight);
    free_pages(weight->pages, weight->pages_bytes);
    free(weight);
}

/* The pages outlive the loader's mapping, and take no memory of their own. */
bool weight_stay_in_file(Weight *weight, const char *from) {
    const size_t lead = (uintptr_t)from % whole_pages(1), bytes = weight_source_bytes(weight);
    char *pages = weight->may_move ? alias_pages(from, bytes) : NULL;
    if (!pages) return false;
    free_pages(weight->pages, weight->pages_bytes);
    weight->source_is = IN_FILE;
    weight->source = pages + lead;
    weight->pages = pages;
    weight->pages_bytes = whole_pages(lead + bytes);
    weight->may_move = false;
    return true;
}

void weight_keep_address(Weight *weight) {
    lock(&weight->mutex);
    weight->may_move = false;
    unlock(&weight->mutex);
}

void weight_adopt(Weight *weight, char *slot) {
    lock(&weight->mutex);
    set_slot(weight, slot);
    unlock(&weight->mutex);
}

void weight_pack_into(Weight *weight, char *slot) {
    lock(&weight->mutex);
    if (weight->source_is == BLANK) bring_into_memory(weight);
    pack_and_drop(&weight->shape, weight->source, slot);
    if (weight->source_is == IN_FILE) drop_pages(weight->pages, weight->pages_bytes);
    set_slot(weight, slot);
    unlock(&weight->mutex);
}

void weight_give_back(Weight *weight) {
    lock(&weight->mutex);
    drop_packed(weight);
    unlock(&weight->mutex);
}

/* ---- What the host asks for ---- */

void weight_write(Weight *weight, const char *from, size_t offset, size_t size) {
    lock(&weight->mutex);
    if (weight->source_is == GIVEN_UP && size == weight_source_bytes(weight))
        pack_again(weight, from);
    else
        memcpy(about_to_write(weight) + offset, from, size);
    unlock(&weight->mutex);
}

void weight_fill(Weight *weight, uint8_t value, size_t offset, size_t size) {
    lock(&weight->mutex);
    memset(about_to_write(weight) + offset, value, size);
    unlock(&weight->mutex);
}

void weight_read(Weight *weight, char *to, size_t offset, size_t size) {
    lock(&weight->mutex);
    read_source(weight, to, offset, size);
    unlock(&weight->mutex);
}

const Matrices *weight_matrices(Weight *weight, const ggml_tensor *use) {
    lock(&weight->mutex);
    const Matrices *matrices = find_matrices(weight, use);
    unlock(&weight->mutex);
    return matrices;
}

void weight_lend(Weight *weight, const ggml_tensor *op, bool writes) {
    lock(&weight->mutex);
    if (op && weight->source_is == GIVEN_UP)
        note("%s needs a second, unpacked copy of %s", ggml.op_desc(op), weight->shape.name);
    if (writes || weight->source_is != IN_FILE) bring_into_memory(weight);
    if (writes && !weight->is_written_by_graphs) {
        weight->is_written_by_graphs = true;
        weights_epoch++;
    }
    unlock(&weight->mutex);
}
