#include "bench/machine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#ifdef PEAKS_NONE
const TierPeaks tier_peaks[] = {{0}};
#endif

#ifdef __GNUC__
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
#else
#define PREFETCH(address) (void)(address)
#endif

enum { LINE = 64, AHEAD = 2048, PEAK_ITERATIONS = 1 << 16, PEAK_TRIES = 3 };

typedef struct {
    double start, end, done;
} Turn;

typedef struct {
    double (*work)(const void *argument, size_t thread);
    const void *argument;
    Turn *turns;
} Team;

static void take_turn(void *argument, size_t thread) {
    Team *team = argument;
    const double start = seconds_now(), done = team->work(team->argument, thread);
    team->turns[thread] = (Turn){start, seconds_now(), done};
}

/* From the first thread's start to the last one's end, which leaves out waking them. */
static double rate_of(Team team, size_t threads) {
    lowgemm_executor executor = {.struct_size = sizeof executor};
    require(lowgemm_openmp(threads, &executor));
    team.turns = allocate(threads, sizeof *team.turns);
    executor.parallel_for(executor.context, threads, take_turn, &team);
    double start = INFINITY, end = 0, done = 0;
    for (size_t i = 0; i < threads; i++) {
        start = fmin(start, team.turns[i].start);
        end = fmax(end, team.turns[i].end);
        done += team.turns[i].done;
    }
    free(team.turns);
    return done / (end - start);
}

static double run_peak_loop(const void *loop, size_t thread) {
    (void)thread;
    return (*(PeakLoop *const *)loop)(PEAK_ITERATIONS);
}

static void raise_peaks(Limits *limits, const TierPeaks *peaks) {
    for (int kind = 0; kind < PEAKS; kind++)
        for (int try = 0; try < PEAK_TRIES; try++) {
            double rate =
                rate_of((Team){run_peak_loop, &peaks->loops[kind], NULL}, limits->threads);
            limits->multiply_adds[kind] = fmax(limits->multiply_adds[kind], rate);
        }
}

/* One load brings in a whole line, so no instruction set can read faster than this. */
static void read_lines(const unsigned char *data, size_t bytes, size_t streams) {
    size_t length = bytes / streams - AHEAD;
    for (size_t offset = 0; offset < length; offset += LINE)
        for (size_t stream = 0; stream < streams; stream++) {
            const unsigned char *line = data + stream * length + offset;
            PREFETCH(line + AHEAD);
            (void)*(const volatile unsigned char *)line;
        }
}

typedef struct {
    const unsigned char *data;
    size_t share, streams;
} Slice;

static double read_share(const void *argument, size_t thread) {
    const Slice *slice = argument;
    read_lines(slice->data + thread * slice->share, slice->share, slice->streams);
    return (double)(slice->share - slice->streams * AHEAD);
}

/* Each addition waits for the one before, and takes one cycle. */
static double cycle_rate(void) {
#ifdef PEAKS_NONE
    return 0;
#else
#ifdef PEAKS_X86
#define ADDITION "add %0, %0"
#else
#define ADDITION "add %0, %0, %0"
#endif
    size_t value = 1;
    double start = seconds_now();
    for (int i = 0; i < 10000; i++)
        __asm__ volatile(".rept 100\n" ADDITION "\n.endr" : "+r"(value) : : "cc");
    return 1e6 / (seconds_now() - start);
#endif
}

void raise_limits(Limits *limits, const char *tier, Guarded *memory) {
    if (!memory->start) {
        void *data = guarded_place(memory, UNCACHED_BYTES, false);
        prefer_huge_pages(data, UNCACHED_BYTES);
        memset(data, 1, UNCACHED_BYTES);
    }
    for (size_t slice = 0; slice < UNCACHED_BYTES / SLICE_BYTES; slice++) {
        const Slice part = {memory->start + slice * SLICE_BYTES, SLICE_BYTES / limits->threads,
                            (size_t)2 << slice % 3};
        const double rate = rate_of((Team){read_share, &part, NULL}, limits->threads);
        limits->bytes = fmax(limits->bytes, rate);
    }
    limits->cycles = fmax(limits->cycles, cycle_rate());
    for (const TierPeaks *peaks = tier_peaks; peaks->tier; peaks++)
        if (!strcmp(peaks->tier, tier)) raise_peaks(limits, peaks);
}
