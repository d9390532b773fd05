/* Packed copies are read-only, which ulimit -d does not count: the host's allocations never fail
 * for their sake. We count them instead, and so keep within that limit. */
#include "budget.h"

#include <stdio.h>
#include <time.h>

#include "cache_file.h"
#include "process.h"

enum { LEAST_MARGIN = 16 << 20, SMALL_BUFFER = 1 << 20, REVIEWS_A_SECOND = 4 };

/* Graphs read, and whoever changes a weight's form writes. It is taken before the mutex. */
static pthread_rwlock_t forms = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Thread_local int graphs_entered;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Storage *changeable; /* the newest first */
static size_t second_copies;
static atomic_size_t hosts_buffers, hosts_largest_buffer;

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
    return least(untouched_bytes(second_copies), hosts_buffers);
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
    data.bytes -= least(data.bytes, second_copies);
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
    pthread_mutex_lock(&mutex);
    const Balance balance = weigh(bytes, margin_beside(bytes) + LEAST_MARGIN);
    pthread_mutex_unlock(&mutex);
    return explain(balance, "as they are", "", remark);
}

static Balance weigh_packing(const Storage *storage, size_t more) {
    const size_t bytes = storage_bytes_to_pack(storage);
    return weigh(bytes + more, margin_beside(bytes) + (storage->is_in_file ? 0 : LEAST_MARGIN));
}

/* ---- Acting, with the mutex held ---- */

static bool pack_late(Storage *storage) {
    if (!storage_pack(storage)) return false;
    second_copies += storage->second_copy;
    return true;
}

static void decide(Storage *storage) {
    char remedy[MESSAGE_BYTES + 2] = "";
    const char *of_cache = storage->remark.text;
    if (storage->is_in_file)
        snprintf(remedy, sizeof remedy, "; %s",
                 *of_cache ? of_cache
                           : "`lowgemm run --cache` or " CACHE_VARIABLE " maps them packed");
    Balance balance = weigh_packing(storage, 0);
    if (is_covered(balance) && !pack_late(storage)) balance.room = (Room){0, "the system"};
    explain(balance, storage->is_in_file ? "in the model's file" : "as they are", remedy,
            &storage->remark);
}

static void give_back(Storage *storage, const char *limit) {
    const size_t copy = storage->second_copy;
    if (!storage_give_back(storage)) return;
    second_copies -= copy;
    storage->remark.explains_what_is_left = true;
    set_remark(&storage->remark, "the weights stay in the model's file, since %s leaves too little",
               limit);
    say("giving back %.0f MiB of packed weights, so the host multiplies: %s", mebibytes(copy),
        storage->remark.text);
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
    if (acts && pack_late(storage)) {
        storage->remark = (Remark){0};
        say("there is room now, so the weights are packed: %.0f MiB",
            mebibytes(storage->second_copy));
    }
    return true;
}

static bool review_all(size_t request, bool acts) {
    bool any = false;
    pthread_mutex_lock(&mutex);
    for (Storage *storage = changeable; storage; storage = storage->next_changeable)
        any |= review(storage, request, acts);
    pthread_mutex_unlock(&mutex);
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
    pthread_rwlock_wrlock(&forms);
    review_all(request, true);
    pthread_rwlock_unlock(&forms);
}

/* A graph that came round graphs.c has no end that we see, so its weights keep their form. */
void budget_settle(Storage *storage) {
    const int wanted = graphs_entered ? SETTLED : FIXED;
    if (storage->state >= wanted) return;
    pthread_mutex_lock(&mutex);
    if (storage->state == LOADING) {
        const bool is_late = storage_bytes_to_pack(storage) > 0;
        if (is_late) decide(storage);
        storage_lock(storage);
        if (is_late && storage->is_in_file) {
            storage->next_changeable = changeable;
            changeable = storage;
        }
    }
    if (wanted == FIXED) unlist(storage);
    storage->state = storage->state > wanted ? storage->state : wanted;
    pthread_mutex_unlock(&mutex);
}

void budget_forget(Storage *storage) {
    pthread_mutex_lock(&mutex);
    unlist(storage);
    second_copies -= storage->second_copy;
    pthread_mutex_unlock(&mutex);
}

/* A review reads a dozen files, which is too much for every token. */
void budget_enter_graph(void) {
    static _Atomic int64_t latest;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const int64_t tick =
        now.tv_sec * REVIEWS_A_SECOND + now.tv_nsec * REVIEWS_A_SECOND / 1000000000;
    if (latest != tick && atomic_exchange(&latest, tick) != tick) review_between_graphs(0);
    if (graphs_entered++ == 0) pthread_rwlock_rdlock(&forms);
}

void budget_leave_graph(void) {
    if (--graphs_entered == 0) pthread_rwlock_unlock(&forms);
}

void budget_before_allocation(size_t bytes) {
    if (bytes < SMALL_BUFFER) return;
    review_between_graphs(bytes);
    hosts_buffers += bytes;
    if (bytes > hosts_largest_buffer) hosts_largest_buffer = bytes;
}
