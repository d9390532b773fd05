#include "residents.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "budget.h"
#include "pages.h"
#include "summary.h"

typedef struct {
    const char *start, *end;
    Weight *weight; /* NULL for a tensor that is left to the host */
} Resident;

/* In the order of their addresses. None overlaps another. */
static Resident *residents;
static size_t count;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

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

bool overlaps_resident(const Tensor *owner) {
    pthread_mutex_lock(&mutex);
    const Span span = find(owner->data, ggml.nbytes(owner));
    pthread_mutex_unlock(&mutex);
    return span.first < span.end;
}

static void insert(const Tensor *owner, Weight *weight) {
    const char *start = owner->data;
    pthread_mutex_lock(&mutex);
    Resident *grown = realloc(residents, (count + 1) * sizeof *residents);
    if (!grown) give_up("there is no memory to keep track of a weight");
    residents = grown;
    Resident *place = residents + find(start, 0).first;
    memmove(place + 1, place, (residents + count++ - place) * sizeof *place);
    *place = (Resident){start, start + ggml.nbytes(owner), weight};
    pthread_mutex_unlock(&mutex);
}

static bool has_room_for(const Tensor *owner) {
    Remark remark;
    const size_t bytes = ggml.nbytes(owner);
    if (has_addresses_for(bytes, &remark) &&
        has_room_to_grow(weight_slot_bytes(owner) - bytes, &remark))
        return true;
    summary_declined(&remark);
    return false;
}

void pack_resident(const Tensor *owner, const Remark *remark) {
    if (!has_room_for(owner)) {
        leave_resident(owner);
        return;
    }
    Weight *weight = weight_new(owner);
    char *slot = weight ? new_pages(weight_slot_bytes(owner)) : NULL;
    if (slot) {
        weight->remark = remark;
        weight->plain = owner->data;
        weight_pack_into(weight, slot);
        seal(slot, weight_slot_bytes(owner));
    } else {
        say("leaving %s to the host: there is no memory to pack it in", owner->name);
        if (weight) weight_free(weight);
    }
    insert(owner, slot ? weight : NULL);
}

void leave_resident(const Tensor *owner) {
    insert(owner, NULL);
}

static bool are_one_tensor(const Tensor *a, const Tensor *b) {
    return a->data == b->data && a->type == b->type && !memcmp(a->ne, b->ne, sizeof a->ne) &&
           !memcmp(a->nb, b->nb, sizeof a->nb);
}

Weight *resident_for(const Tensor *owner, const Tensor *op, bool writes) {
    Weight *found = NULL;
    pthread_mutex_lock(&mutex);
    for (Span span = find(owner->data, ggml.nbytes(owner)); span.first < span.end; span.first++) {
        Weight *weight = residents[span.first].weight;
        if (weight && are_one_tensor(&weight->shape, owner))
            found = weight;
        else if (weight && op)
            weight_restore(weight, op, writes);
    }
    pthread_mutex_unlock(&mutex);
    return found;
}

void read_residents(const char *start, size_t bytes, char *copy) {
    pthread_mutex_lock(&mutex);
    for (Span span = find(start, bytes); span.first < span.end; span.first++) {
        const Resident *resident = &residents[span.first];
        const char *from = resident->start > start ? resident->start : start;
        const char *to = resident->end < start + bytes ? resident->end : start + bytes;
        if (resident->weight)
            weight_read(resident->weight, copy + (from - start), from - resident->start, to - from);
    }
    pthread_mutex_unlock(&mutex);
}

static void evict(Weight *weight, bool keep_bytes) {
    if (keep_bytes) weight_restore(weight, NULL, false);
    summary_forget(weight);
    munmap(weight->slot, weight_slot_bytes(&weight->shape));
    weight_free(weight);
}

void forget_residents(const char *start, size_t bytes) {
    pthread_mutex_lock(&mutex);
    const Span span = find(start, bytes);
    for (size_t i = span.first; i < span.end; i++)
        if (residents[i].weight)
            evict(residents[i].weight,
                  residents[i].start < start || residents[i].end > start + bytes);
    if (span.first < span.end)
        memmove(residents + span.first, residents + span.end,
                (count - span.end) * sizeof *residents);
    count -= span.end - span.first;
    pthread_mutex_unlock(&mutex);
}
