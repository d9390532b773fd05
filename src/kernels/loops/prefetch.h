/* Attention's prefetches, which go a few lines at a time, all through the work in hand. */
#ifndef LOWGEMM_PREFETCH_H
#define LOWGEMM_PREFETCH_H

#include "kernels/vectors.h"

typedef struct {
    uintptr_t at, end;
    size_t owed; /* bytes, to fetch_bytes() */
    Stretches rest;
} Prefetch;

INLINE size_t bytes_of(const Stretches *stretches) {
    return (size_t)(stretches->last - stretches->next) * stretches->bytes;
}

INLINE bool is_behind(const Prefetch *ahead) {
    return ahead->at < ahead->end || ahead->rest.next != ahead->rest.last;
}

INLINE void fetch_at(uintptr_t at, int lines) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside the cache */
    UNROLLED(line, lines) PREFETCH_TO_L2((const void *)(at + (uintptr_t)line * LINE));
}

INLINE void fetch_lines(Prefetch *ahead, int lines) {
    uintptr_t at = ahead->at;
    if (at >= ahead->end) {
        if (ahead->rest.next == ahead->rest.last) return;
        at = (uintptr_t)ahead->rest.base + *ahead->rest.next++;
        ahead->end = at + ahead->rest.bytes;
        at &= ~(uintptr_t)(LINE - 1);
    }
    fetch_at(at, lines);
    ahead->at = at + (uintptr_t)lines * LINE;
}

INLINE void catch_up(Prefetch *ahead) {
    while (is_behind(ahead)) fetch_lines(ahead, 1);
}

INLINE void fetch_bytes(Prefetch *ahead, size_t bytes) {
    enum { LINES = 2, AT_ONCE = LINES * LINE };
    const size_t owed = ahead->owed + bytes, due = owed / AT_ONCE * AT_ONCE;
    ahead->owed = owed - due;
    uintptr_t at = ahead->at;
    if (at + due > ahead->end) {
        for (size_t done = 0; done < due; done += AT_ONCE) fetch_lines(ahead, LINES);
        return;
    }
    for (ahead->at += due; at < ahead->at; at += AT_ONCE) fetch_at(at, LINES);
}

#endif
