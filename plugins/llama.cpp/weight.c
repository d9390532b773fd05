#include "weight.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "pages.h"

/* Views beyond this many times their tensor's size are left to the host. */
enum { VIEW_BUDGET = 2 };

struct View {
    View *next;
    Tensor shape;
    Matrices matrices;
    char memory[];
};

/* Not zeroed, so it takes no memory until it is written. */
static void *allocate(size_t bytes) {
    void *memory = malloc(most(bytes, 1));
    if (!memory) give_up("there is no memory for a second copy of a weight");
    return memory;
}

size_t weight_slot_bytes(const Tensor *tensor) {
    return most(ggml.nbytes(tensor), can_pack_whole(tensor) ? packed_bytes(tensor) : 0);
}

/* ---- The source's bytes ---- */

static void drop_mapping(Weight *weight) {
    if (weight->mapping) munmap(weight->mapping, weight->mapping_bytes);
    weight->mapping = NULL;
}

/* Maps a file's pages again, so that they outlive the loader's mapping and take no memory of their
 * own. Not every kernel does just what Linux does, so the result is looked at. */
bool weight_stay_in_file(Weight *weight, const char *from) {
    const size_t page = whole_pages(1), lead = (uintptr_t)from % page;
    const size_t bytes = lead + weight_source_bytes(weight);
    char *pages = mremap((char *)from - lead, 0, bytes, MREMAP_MAYMOVE);
    if (pages == MAP_FAILED) return false;
    if (memcmp(pages + lead, from, least(bytes - lead, page)) != 0) {
        munmap(pages, bytes);
        return false;
    }
    weight->mapping = pages;
    weight->mapping_bytes = bytes;
    weight->plain = pages + lead;
    return true;
}

static void read_packed(const Weight *weight, char *to, size_t offset, size_t size) {
    const Tensor *shape = &weight->shape;
    const size_t row_bytes = ggml.row_size(shape->type, shape->ne[0]);
    char *blocks = allocate(row_bytes);
    for (size_t row = offset / row_bytes, skip = offset % row_bytes; size > 0; row++, skip = 0) {
        expect(lowgemm_to_ggml(weight->packed.stack, row, 1, blocks, row_bytes));
        const size_t count = least(size, row_bytes - skip);
        to = mempcpy(to, blocks + skip, count);
        size -= count;
    }
    free(blocks);
}

static void read_source(const Weight *weight, char *to, size_t offset, size_t size) {
    if (weight->plain)
        memcpy(to, weight->plain + offset, size);
    else if (weight_is_packed(weight))
        read_packed(weight, to, offset, size);
}

static char *writable(Weight *weight) {
    if (weight->plain && !weight->mapping) return weight->plain;
    if (!weight->home) weight->copy = allocate(weight_source_bytes(weight));
    char *bytes = weight->home ? weight->home : weight->copy;
    read_source(weight, bytes, 0, weight_source_bytes(weight));
    drop_mapping(weight);
    return weight->plain = bytes;
}

/* ---- The packed matrices ---- */

/* A cached weight's pages are copied as they are written, and the file stays as it is. */
static char *writable_slot(Weight *weight) {
    if (weight->slot_is_read_only && !unseal(weight->slot, weight_slot_bytes(&weight->shape)))
        give_up("there is no memory to change a weight in");
    weight->slot_is_read_only = false;
    return weight->slot;
}

static void pack_whole(Weight *weight, const char *from) {
    pack(&weight->shape, from, writable_slot(weight), host.packing_threads);
    weight->packed = adopt(&weight->shape, weight->slot);
    if (!weight_is_packed(weight)) return;
    if (!weight->home) weight->home = weight->copy;
    weight->plain = NULL;
    weight->stale = weight->written_by_graphs = false; /* until such a graph is planned again */
}

static void pack_view(const Weight *weight, View *view, size_t threads) {
    const Tensor *use = &view->shape;
    const size_t row_bytes = ggml.row_size(use->type, use->ne[0]);
    char *blocks = allocate(row_count(use) * row_bytes);
    for (int64_t row = 0; row < row_count(use); row++) {
        const size_t offset = offset_of_row(use, row % use->ne[1], row / use->ne[1] % use->ne[2],
                                            row / use->ne[1] / use->ne[2]);
        read_source(weight, blocks + row * row_bytes, offset, row_bytes);
    }
    pack(use, blocks, view->memory, threads);
    free(blocks);
}

static void pack_again(Weight *weight, const char *from, size_t threads) {
    pack(&weight->shape, from, writable_slot(weight), threads);
    for (View *view = weight->views; view; view = view->next) pack_view(weight, view, threads);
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
}

static bool have_one_shape(const Tensor *a, const Tensor *b) {
    return !memcmp(a->ne, b->ne, sizeof a->ne);
}

static View *find_or_pack_view(Weight *weight, const Tensor *use) {
    for (View *view = weight->views; view; view = view->next)
        if (have_one_shape(&view->shape, use) && !memcmp(view->shape.nb, use->nb, sizeof use->nb) &&
            view->shape.view_offs == use->view_offs)
            return view;
    const size_t bytes = packed_bytes(use);
    if (!bytes || weight->view_bytes > VIEW_BUDGET * weight_slot_bytes(&weight->shape)) return NULL;
    note("packing a view of %s as well, %.2f MiB", weight->shape.name, mebibytes(bytes));
    View *view = allocate(sizeof *view + bytes);
    view->next = weight->views;
    view->shape = *use;
    pack_view(weight, view, host.packing_threads);
    view->matrices = adopt(use, view->memory);
    weight->view_bytes += bytes;
    return weight->views = view;
}

/* ---- What the host asks for ---- */

Weight *weight_new(const Tensor *tensor) {
    Weight *weight = calloc(1, sizeof *weight);
    if (!weight) return NULL;
    weight->tensor = tensor;
    weight->shape = *tensor;
    if (!pthread_mutex_init(&weight->mutex, NULL)) return weight;
    free(weight);
    return NULL;
}

void weight_free(Weight *weight) {
    drop_packed(weight);
    drop_mapping(weight);
    free(weight->copy);
    pthread_mutex_destroy(&weight->mutex);
    free(weight);
}

bool weight_adopt(Weight *weight, char *slot) {
    weight->packed = adopt(&weight->shape, slot);
    if (!weight_is_packed(weight)) return false;
    weight->slot = slot;
    weight->slot_is_read_only = true;
    return true;
}

void weight_pack_into(Weight *weight, char *slot) {
    pthread_mutex_lock(&weight->mutex);
    if (weight->mapping) {
        read_in(weight->mapping, weight->mapping_bytes);
        pack(&weight->shape, weight->plain, slot, host.packing_threads);
        drop_pages(weight->mapping, weight->mapping_bytes);
    } else {
        pack_and_drop(&weight->shape, weight->plain, slot, host.packing_threads);
        weight->home = weight->plain;
        weight->plain = NULL;
    }
    weight->stale = false;
    if (!weight_adopt(weight, slot)) give_up(lowgemm_last_error());
    pthread_mutex_unlock(&weight->mutex);
}

void weight_give_back(Weight *weight) {
    pthread_mutex_lock(&weight->mutex);
    drop_packed(weight);
    weight->slot = NULL;
    pthread_mutex_unlock(&weight->mutex);
}

static void write_source(Weight *weight, const char *from, size_t offset, size_t size) {
    const bool whole = size == weight_source_bytes(weight);
    if (weight->slot && !weight_is_packed(weight) && is_packable(&weight->shape)) {
        if (whole && can_pack_whole(&weight->shape)) pack_whole(weight, from);
        if (weight_is_packed(weight)) return;
        if (offset == 0)
            note("leaving %s to the host: %s", weight->shape.name,
                 whole ? lowgemm_last_error() : "it comes in pieces");
    }
    if (whole && !weight->plain && weight_is_packed(weight)) {
        pack_again(weight, from, host.packing_threads);
        return;
    }
    memcpy(writable(weight) + offset, from, size);
    weight->stale = true;
}

void weight_write(Weight *weight, const char *from, size_t offset, size_t size) {
    pthread_mutex_lock(&weight->mutex);
    write_source(weight, from, offset, size);
    pthread_mutex_unlock(&weight->mutex);
}

void weight_read(Weight *weight, char *to, size_t offset, size_t size) {
    pthread_mutex_lock(&weight->mutex);
    read_source(weight, to, offset, size);
    pthread_mutex_unlock(&weight->mutex);
}

void weight_clear(Weight *weight, uint8_t value) {
    pthread_mutex_lock(&weight->mutex);
    if (weight_is_packed(weight) && !weight->plain) weight->plain = writable_slot(weight);
    drop_packed(weight);
    memset(writable(weight), value, weight_source_bytes(weight));
    pthread_mutex_unlock(&weight->mutex);
}

char *weight_restore(Weight *weight, const Tensor *op, bool writes) {
    pthread_mutex_lock(&weight->mutex);
    if (op && !weight->plain && weight_is_packed(weight))
        note("%s needs a second, unpacked copy of %s", ggml.op_desc(op), weight->shape.name);
    char *bytes = writes || !weight->plain ? writable(weight) : weight->plain;
    if (writes) weight->stale = weight->written_by_graphs = true;
    pthread_mutex_unlock(&weight->mutex);
    return bytes;
}

void weight_lend(Weight *weight, Tensor *use, const Tensor *op) {
    char *bytes = weight_restore(weight, op, use == op) + offset_of_row(use, 0, 0, 0);
    pthread_mutex_lock(&weight->mutex);
    if (use->data != bytes) use->data = bytes; /* another context may be reading it */
    pthread_mutex_unlock(&weight->mutex);
}

const Matrices *weight_matrices(Weight *weight, const Tensor *use) {
    if (!weight_is_packed(weight)) return NULL;
    if (!use->view_src) return &weight->packed;
    if (use->type != weight->shape.type || !is_packable(use)) return NULL;
    if (have_one_shape(use, &weight->shape) && ggml.is_contiguous(use)) return &weight->packed;
    if (host.is_limited) return NULL; /* the host needs no more memory for it */
    pthread_mutex_lock(&weight->mutex);
    const View *view = find_or_pack_view(weight, use);
    pthread_mutex_unlock(&weight->mutex);
    return view && view->matrices.count ? &view->matrices : NULL;
}

/* On one thread, since the host's others are at work in the graph that asks. */
void weight_refresh(Weight *weight) {
    if (!weight->stale) return;
    pthread_mutex_lock(&weight->mutex);
    if (weight->stale) pack_again(weight, weight->plain, 1);
    weight->stale = weight->written_by_graphs;
    pthread_mutex_unlock(&weight->mutex);
}
