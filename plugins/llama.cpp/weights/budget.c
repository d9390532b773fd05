/* Packed copies are read-only, which ulimit -d does not count: the host's allocations never fail
 * for their sake. We count them instead, and so keep within that limit. */
#include "weights/budget.h"

#include <stdio.h>

#include "os/cache_file.h"
#include "os/process.h"

enum { LEAST_MARGIN = 16 << 20, SMALL_BUFFER = 1 << 20, REVIEWS_A_SECOND = 4 };

/* Graphs read, and whoever changes a weight's form writes. It is taken before the mutex. */
static SharedMutex forms = UNSHARED;
static _Thread_local int graphs_entered;

static Mutex mutex = UNLOCKED;
static Storage *changeable; /* the newest first */
static atomic_size_t hosts_buffers, hosts_largest_buffer;

atomic_size_t sealed_bytes;

/* ---- Measuring ---- */

typedef struct {
    Room room;
    size_t needed;
} Balance;

static bool is_covered(Balance balance) {
    return balance.needed <= balance.room.bytes;
}

/* The host's buffers take memory only as graphs reach further into them. */
static size_t promised_to_host(void) {
    return least(untouched_bytes(sealed_bytes), hosts_buffers);
}

/* For what a program takes between two reviews, such as a copy of its cache. */
static size_t margin_beside(size_t packed_bytes) {
    return least(packed_bytes, most(hosts_largest_buffer, LEAST_MARGIN));
}

/* The limit that does not allow `bytes` more, if there is one. */
static Balance weigh(size_t bytes, size_t margin) {
    const Balance memory = {room_in_memory(), bytes + margin + promised_to_host()};
    if (!is_covered(memory)) return memory;
    Room data = room_for_data();
    data.bytes = left_of(data.bytes, sealed_bytes);
    return (Balance){data, bytes};
}

static bool explain(Balance balance, const char *outcome, const char *remedy, Remark *remark) {
    if (is_covered(balance)) return true;
    set_remark(remark,
               "the weights stay %s, since packing them would take %.0f MiB and %s leaves %.0f%s",
               outcome, mebibytes(balance.needed), balance.room.limit,
               mebibytes(balance.room.bytes), remedy);
    remark->explains_what_is_left = true;
    return false;
}

/* Addresses cannot be given back, so we leave the host as many as it could ever fill. */
bool has_addresses_for(size_t model_bytes, Remark *remark) {
    const Room room = room_for_addresses();
    if (room.bytes == SIZE_MAX) return true;
    const size_t needed = model_bytes + once_packed(model_bytes) + room_in_memory().bytes;
    if (needed <= room.bytes) return true;
    set_remark(remark,
               "the weights stay with the host, since it might need the addresses: %s leaves %.0f "
               "MiB, and we use them from %.0f",
               room.limit, mebibytes(room.bytes), mebibytes(needed));
    remark->explains_what_is_left = true;
    return false;
}

bool has_room_to_grow(size_t bytes, Remark *remark) {
    lock(&mutex);
    const Balance balance = weigh(bytes, margin_beside(bytes) + LEAST_MARGIN);
    unlock(&mutex);
    return explain(balance, "as they are", "", remark);
}

static Balance weigh_packing(const Storage *storage, size_t more) {
    const size_t bytes = storage_bytes_to_pack(storage);
    return weigh(bytes + more, margin_beside(bytes) + (storage->is_in_file ? 0 : LEAST_MARGIN));
}

/* ---- Acting, with the mutex held ---- */

static bool pack_now(Storage *storage) {
    if (!storage_pack(storage)) return false;
    sealed_bytes += storage->region_bytes;
    return true;
}

static void decide(Storage *storage) {
    char remedy[MESSAGE_BYTES + 2] = "";
    const char *of_cache = storage->lot.remark.text;
    if (storage->is_in_file)
        snprintf(remedy, sizeof remedy, "; %s",
                 *of_cache ? of_cache
                           : "`lowgemm run --cache` or " CACHE_VARIABLE " maps them packed");
    Balance balance = weigh_packing(storage, 0);
    if (is_covered(balance) && !pack_now(storage)) balance.room = (Room){0, "the system"};
    explain(balance, storage->is_in_file ? "in the model's file" : "as they are", remedy,
            &storage->lot.remark);
}

static void give_back(Storage *storage, const char *limit) {
    const size_t copy = storage->second_copy, region = storage->region_bytes;
    if (!storage_give_back(storage)) return;
    sealed_bytes -= region;
    storage->lot.remark.explains_what_is_left = true;
    set_remark(&storage->lot.remark,
               "the weights stay in the model's file, since %s leaves too little", limit);
    say("giving back %.0f MiB of packed weights, so the host multiplies: %s", mebibytes(copy),
        storage->lot.remark.text);
}

/* Returns whether it would act. Giving back takes less room than packing again, or the two would
 * take turns. */
static bool review(Storage *storage, size_t request, bool acts) {
    if (storage->second_copy) {
        const Balance balance = weigh(most(request, 1), margin_beside(storage->second_copy) / 2);
        if (acts && !is_covered(balance)) give_back(storage, balance.room.limit);
        return !is_covered(balance);
    }
    if (request || storage->region || !is_covered(weigh_packing(storage, LEAST_MARGIN)))
        return false;
    if (acts && pack_now(storage)) {
        storage->lot.remark = (Remark){0};
        say("there is room now, so the weights are packed: %.0f MiB",
            mebibytes(storage->second_copy));
    }
    return true;
}

static bool review_all(size_t request, bool acts) {
    bool any = false;
    lock(&mutex);
    for (Storage *storage = changeable; storage; storage = storage->next_changeable)
        any |= review(storage, request, acts);
    unlock(&mutex);
    return any;
}

static void unlist(Storage *storage) {
    Storage **link = &changeable;
    while (*link && *link != storage) link = &(*link)->next_changeable;
    if (*link) *link = storage->next_changeable;
}

/* ---- The occasions ---- */

static void review_between_graphs(size_t request) {
    if (graphs_entered || !review_all(request, false)) return;
    begin_writing(&forms);
    review_all(request, true);
    end_writing(&forms);
}

/* A program that chose our buffer itself gets what it asked for. */
static void settle(Storage *storage) {
    if (!storage_bytes_to_pack(storage)) return;
    if (!storage->is_loaders) {
        pack_now(storage);
        return;
    }
    decide(storage);
    if (!storage->is_in_file) return;
    storage->next_changeable = changeable;
    changeable = storage;
}

void budget_settle(Storage *storage) {
    if (storage->is_settled) return;
    lock(&mutex);
    if (!storage->is_settled) {
        settle(storage);
        storage_lock(storage);
        storage->is_settled = true;
    }
    unlock(&mutex);
}

void budget_forget(Storage *storage) {
    lock(&mutex);
    unlist(storage);
    sealed_bytes -= storage->region_bytes;
    unlock(&mutex);
}

/* A review reads a dozen files, which is too much for every token. */
void budget_enter_graph(void) {
    static _Atomic int64_t latest;
    const int64_t tick = nanoseconds_now() / (NANOSECONDS / REVIEWS_A_SECOND);
    if (latest != tick && atomic_exchange(&latest, tick) != tick) review_between_graphs(0);
    if (graphs_entered++ == 0) begin_reading(&forms);
}

void budget_leave_graph(void) {
    if (--graphs_entered == 0) end_reading(&forms);
}

void budget_before_allocation(size_t bytes) {
    if (bytes < SMALL_BUFFER) return;
    review_between_graphs(bytes);
    hosts_buffers += bytes;
    if (bytes > hosts_largest_buffer) hosts_largest_buffer = bytes;
}
