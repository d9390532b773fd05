/* Preloaded. ggml and libgomp are not instrumented, so this tells ThreadSanitizer the order that a
 * parallel region and its barriers give. */
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

typedef struct {
    void (*body)(void *);
    void *argument;
    char start, end;
    /* In turns, or a fast thread's next work would seem to precede a slow one's. */
    char barriers[2];
} Team;

static _Thread_local Team *team;
static _Thread_local unsigned barriers_passed;

static void *of_libgomp(const char *name) {
    return dlsym(dlopen("libgomp.so.1", RTLD_NOW), name);
}

static void run_member(void *argument) {
    team = argument;
    barriers_passed = 0;
    __tsan_acquire(&team->start);
    team->body(team->argument);
    __tsan_release(&team->end);
    team = 0;
}

void GOMP_parallel(void (*body)(void *), void *argument, unsigned threads, unsigned flags) {
    void (*const parallel)(void (*)(void *), void *, unsigned, unsigned) = of_libgomp(__func__);
    Team ours = {.body = body, .argument = argument};
    __tsan_release(&ours.start);
    parallel(run_member, &ours, threads, flags);
    __tsan_acquire(&ours.end);
}

void GOMP_barrier(void) {
    static _Thread_local void (*barrier)(void);
    if (!barrier) barrier = of_libgomp(__func__);
    char *turn = team ? &team->barriers[barriers_passed++ % 2] : 0;
    if (turn) __tsan_release(turn);
    barrier();
    if (turn) __tsan_acquire(turn);
}
