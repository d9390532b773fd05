#include "bench/machine.h"

#include <math.h>
#include <string.h>

#ifdef PEAKS_NONE
const TierPeaks tier_peaks[] = {{0}};
#endif

#ifdef __GNUC__
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
#else
#define PREFETCH(address) (void)(address)
#endif

enum { LINE = 64, AHEAD = 2048, PEAK_ITERATIONS = 1 << 14, PEAK_TRIES = 4 };

static double peak_rate(PeakLoop *loop, int threads) {
    double done = 0;
    double start = seconds_now();
#ifdef _OPENMP
#pragma omp parallel for num_threads(threads) reduction(+ : done)
#endif
    for (int thread = 0; thread < threads; thread++) done += loop(PEAK_ITERATIONS);
    return done / (seconds_now() - start);
}

static void raise_peaks(Limits *limits, const TierPeaks *peaks) {
    for (int kind = 0; kind < PEAKS; kind++)
        for (int try = 0; try < PEAK_TRIES; try++) {
            double rate = peak_rate(peaks->loops[kind], (int)limits->threads);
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

static double read_rate(const unsigned char *data, size_t streams, int threads) {
    size_t share = SLICE_BYTES / (size_t)threads;
    double start = seconds_now();
#ifdef _OPENMP
#pragma omp parallel for num_threads(threads)
#endif
    for (int thread = 0; thread < threads; thread++)
        read_lines(data + (size_t)thread * share, share, streams);
    return (double)((share - streams * AHEAD) * (size_t)threads) / (seconds_now() - start);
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
    int threads = (int)limits->threads;
    if (!memory->start) {
        void *data = guarded_place(memory, UNCACHED_BYTES, false);
        prefer_huge_pages(data, UNCACHED_BYTES);
        memset(data, 1, UNCACHED_BYTES);
    }
    for (size_t slice = 0; slice < UNCACHED_BYTES / SLICE_BYTES; slice++) {
        double rate =
            read_rate(memory->start + slice * SLICE_BYTES, (size_t)2 << slice % 3, threads);
        limits->bytes = fmax(limits->bytes, rate);
    }
    limits->cycles = fmax(limits->cycles, cycle_rate());
    for (const TierPeaks *peaks = tier_peaks; peaks->tier; peaks++)
        if (!strcmp(peaks->tier, tier)) raise_peaks(limits, peaks);
}
