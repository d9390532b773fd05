/* Huge pages spare decode its TLB misses, but asking for them splits a mapping, and Linux allows a
 * process about 65,000. So large matrices lie side by side in arenas, each of them one mapping. */
#include "platform/allocation.h"

#include "base/numbers.h"

#include <stdlib.h>

#ifdef __linux__
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* From about 128 KiB up, malloc would make a mapping of its own. */
enum { SMALLEST_IN_ARENA = 64 << 10, HUGE_PAGE = 2 << 20, ARENA_SPARE = 64 << 20 };

typedef struct Arena {
    atomic_size_t users; /* its allocations, and one more until it is full */
    size_t used, bytes;
} Arena;

/* A thread takes it out while it allocates, so no lock can be left held by a fork. */
static _Atomic(Arena *) open_arena;

static void leave(Arena *arena) {
    if (arena && atomic_fetch_sub(&arena->users, 1) == 1) munmap(arena, arena->bytes);
}

static Arena *new_arena(size_t first_bytes) {
    const size_t bytes = round_up(first_bytes + ARENA_SPARE, HUGE_PAGE);
    Arena *arena = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (arena == MAP_FAILED) return NULL;
    madvise(arena, bytes, MADV_HUGEPAGE);
    atomic_init(&arena->users, 1);
    arena->used = LINE;
    arena->bytes = bytes;
    return arena;
}

static Allocation allocate_in_arena(size_t bytes) {
    bytes = round_up(bytes, LINE);
    Arena *arena = atomic_exchange(&open_arena, NULL);
    if (arena && atomic_load(&arena->users) == 1) arena->used = LINE;
    if (!arena || arena->bytes - arena->used < bytes) {
        leave(arena);
        arena = new_arena(bytes);
        if (!arena) return (Allocation){0};
    }
    const Allocation allocation = {(uint8_t *)arena + arena->used, bytes, NULL, arena};
    arena->used += bytes;
    atomic_fetch_add(&arena->users, 1);
    leave(atomic_exchange(&open_arena, arena));
    return allocation;
}

/* ulimit -d and -v count an arena's spare room, which the caller may need. */
static bool is_limited(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

/* The pages go back at once, and the addresses with the arena's last allocation. */
static void release_in_arena(Allocation allocation) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), gap = gap_to(allocation.start, page);
    if (gap < allocation.bytes)
        madvise(allocation.start + gap, (allocation.bytes - gap) / page * page, MADV_DONTNEED);
    leave(allocation.arena);
}
#endif

static Allocation allocate_on_heap(size_t bytes) {
    uint8_t *memory = malloc(bytes + LINE);
    return (Allocation){memory ? memory + gap_to(memory, LINE) : NULL, bytes, memory, NULL};
}

Allocation lowgemm_allocate(size_t bytes) {
#ifdef __linux__
    if (bytes >= SMALLEST_IN_ARENA && !is_limited(RLIMIT_DATA) && !is_limited(RLIMIT_AS)) {
        const Allocation allocation = allocate_in_arena(bytes);
        if (allocation.start) return allocation; /* else the heap may still have just enough */
    }
#endif
    return allocate_on_heap(bytes);
}

/* glibc keeps up to 32 MiB for the next call. It would fault more in afresh, in small pages. */
Allocation lowgemm_allocate_scratch(size_t bytes) {
    return bytes < (size_t)32 << 20 ? allocate_on_heap(bytes) : lowgemm_allocate(bytes);
}

void lowgemm_release(Allocation allocation) {
#ifdef __linux__
    if (allocation.arena) release_in_arena(allocation);
#endif
    free(allocation.from_heap);
}
