#include "weights/residents.h"

#include <stdlib.h>
#include <string.h>

#include "os/cache_file.h"
#include "os/pages.h"
#include "weights/budget.h"
#include "weights/loader.h"

typedef struct {
    const char *start, *end;
    Weight *weight; /* NULL for a tensor that is left to the host */
} Resident;

/* In the order of their addresses. None overlaps another. */
static Resident *residents;
static size_t count;
static Mutex mutex = UNLOCKED;

typedef struct {
    size_t first, end;
} Span;

/* Those that overlap the bytes, or the place for one that would. */
static Span find(const char *start, size_t bytes) {
    size_t first = 0;
    for (size_t last = count; first < last;) {
        const size_t middle = (first + last) / 2;
        if (residents[middle].end <= start)
            first = middle + 1;
        else
            last = middle;
    }
    size_t end = first;
    while (bytes && end < count && residents[end].start < start + bytes) end++;
    return (Span){first, end};
}

bool overlaps_resident(const ggml_tensor *owner) {
    lock(&mutex);
    const Span span = find(owner->data, ggml.nbytes(owner));
    unlock(&mutex);
    return span.first < span.end;
}

static void insert(const ggml_tensor *owner, Weight *weight) {
    const char *start = owner->data;
    lock(&mutex);
    Resident *grown = realloc(residents, (count + 1) * sizeof *residents);
    if (!grown) give_up("there is no memory to keep track of a weight");
    residents = grown;
    Resident *place = residents + find(start, 0).first;
    memmove(place + 1, place, (residents + count++ - place) * sizeof *place);
    *place = (Resident){start, start + ggml.nbytes(owner), weight};
    unlock(&mutex);
}

static bool has_room_for(const ggml_tensor *owner) {
    Remark remark;
    const size_t bytes = ggml.nbytes(owner);
    if (has_addresses_for(bytes, &remark) &&
        has_room_to_grow(left_of(packed_bytes(owner), bytes), &remark))
        return true;
    remember_refusal(&remark);
    return false;
}

static const Lot *lot_of_residents(void) {
    static const Lot usual, beside_cache = {.remark.text = CACHE_VARIABLE
                                            " has no effect here, since the host holds the "
                                            "weights in memory before we see them"};
    return cache_folder() ? &beside_cache : &usual;
}

static Weight *pack_in_place(const ggml_tensor *owner) {
    const size_t bytes = packed_bytes(owner);
    char *slot = new_pages(bytes);
    if (!slot) {
        say("leaving %s to the host: there is no memory to pack it in", owner->name);
        return NULL;
    }
    prefer_huge_pages(slot, bytes);
    Weight *weight = weight_in_place(owner, lot_of_residents());
    weight_pack_into(weight, slot);
    seal(slot, bytes);
    sealed_bytes += bytes;
    return weight;
}

void pack_resident(const ggml_tensor *owner) {
    insert(owner, has_room_for(owner) ? pack_in_place(owner) : NULL);
}

void leave_resident(const ggml_tensor *owner) {
    insert(owner, NULL);
}

Weight *find_resident(const ggml_tensor *owner) {
    lock(&mutex);
    const Span span = find(owner->data, 1);
    Weight *weight = span.first < span.end ? residents[span.first].weight : NULL;
    if (weight && (weight->source != owner->data || !have_one_layout(&weight->shape, owner)))
        weight = NULL;
    unlock(&mutex);
    return weight;
}

void lend_residents(const ggml_tensor *owner, const ggml_tensor *op, bool writes) {
    lock(&mutex);
    for (Span span = find(owner->data, ggml.nbytes(owner)); span.first < span.end; span.first++)
        if (residents[span.first].weight) weight_lend(residents[span.first].weight, op, writes);
    unlock(&mutex);
}

void read_among_residents(const char *start, size_t bytes, char *copy) {
    const char *next = start, *end = start + bytes;
    lock(&mutex);
    for (Span span = find(start, bytes); span.first < span.end; span.first++) {
        const Resident *resident = &residents[span.first];
        if (!resident->weight) continue;
        const char *from = resident->start > start ? resident->start : start;
        memcpy(copy + (next - start), next, from - next);
        next = resident->end < end ? resident->end : end;
        weight_read(resident->weight, copy + (from - start), from - resident->start, next - from);
    }
    memcpy(copy + (next - start), next, end - next);
    unlock(&mutex);
}

static void evict(Weight *weight, bool keep_bytes) {
    char *slot = weight->slot;
    const size_t bytes = packed_bytes(&weight->shape);
    if (keep_bytes) weight_lend(weight, NULL, false);
    weight_free(weight);
    free_pages(slot, bytes);
    sealed_bytes -= bytes;
}

void forget_residents(const char *start, size_t bytes) {
    lock(&mutex);
    const Span span = find(start, bytes);
    for (size_t i = span.first; i < span.end; i++)
        if (residents[i].weight)
            evict(residents[i].weight,
                  residents[i].start < start || residents[i].end > start + bytes);
    if (span.first < span.end) {
        memmove(residents + span.first, residents + span.end,
                (count - span.end) * sizeof *residents);
        weights_epoch++;
    }
    count -= span.end - span.first;
    unlock(&mutex);
}
