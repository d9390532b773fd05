#include "platform/threads.h"

#include "base/errors.h"
#include "base/numbers.h"
#include "platform/cpu_count.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>

#define BLANKS " \t\r\n"

enum { MAX_THREADS = 1024 };

/* OMP_NUM_THREADS lists a count for each level of nesting; this is the first. The variable is not
 * ours to refuse, so it is 0 for a malformed list, which OpenMP ignores too. */
static size_t openmp_threads(void) {
    size_t first = 0;
    for (const char *text = getenv("OMP_NUM_THREADS"); text;) {
        char *rest;
        long long count = strtoll(text, &rest, 10);
        rest += strspn(rest, BLANKS);
        if (count < 1 || count > INT_MAX || (*rest && *rest != ',')) return 0;
        if (!first) first = (size_t)count;
        text = *rest ? rest + 1 : NULL;
    }
    return first;
}

/* LOWGEMM_THREADS, or else `asked` unless that is 0, or else the cores. */
static lowgemm_status choose_threads(size_t asked, size_t *threads) {
    const char *text = getenv("LOWGEMM_THREADS");
    if (!text || !*text) {
        *threads = smaller(asked ? asked : lowgemm_allowed_cores(), MAX_THREADS);
        return LOWGEMM_OK;
    }
    char *rest;
    long count = strtol(text, &rest, 10);
    if (rest[strspn(rest, BLANKS)] || count < 1 || count > MAX_THREADS)
        return FAIL(LOWGEMM_INVALID, "LOWGEMM_THREADS: expected 1 to %d, got \"%.40s\"",
                    MAX_THREADS, text);
    *threads = (size_t)count;
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_default_threads(size_t *threads) {
    static _Atomic size_t chosen;
    TRY(check_pointer("threads", threads));
    size_t count = atomic_load(&chosen);
    if (count == 0) {
        TRY(choose_threads(openmp_threads(), &count));
        atomic_store(&chosen, count);
    }
    *threads = count;
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_pool_threads(size_t *threads) {
    TRY(check_pointer("threads", threads));
    return choose_threads(0, threads);
}

lowgemm_status lowgemm_resolve_threads(size_t *threads) {
    *threads = smaller(*threads, MAX_THREADS);
    return *threads ? LOWGEMM_OK : lowgemm_default_threads(threads);
}

lowgemm_status lowgemm_check_thread_count(size_t threads) {
    if (threads >= 1 && threads <= MAX_THREADS) return LOWGEMM_OK;
    return FAIL(LOWGEMM_INVALID, "threads: expected 1 to %d, got %zu", MAX_THREADS, threads);
}

/* Counting is a system call, so the last count stands until a caller wants more than that. */
size_t lowgemm_team_size(size_t threads) {
    static _Atomic size_t last_count = 1;
    size_t cpus = atomic_load(&last_count);
    if (threads > cpus) {
        cpus = lowgemm_allowed_cpus();
        atomic_store(&last_count, cpus);
    }
    return smaller(threads, cpus);
}
