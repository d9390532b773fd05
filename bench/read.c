/* The fastest read loops known here: the yardstick for decode. Built for the native CPU. */
#include <stddef.h>
#include <stdint.h>

/* 256-bit loads read as fast as 512-bit ones, and don't lower the clock. */
typedef uint64_t Half __attribute__((vector_size(32), aligned(8)));
typedef struct {
    Half low, high;
} Line;

enum { PREFETCH_LINES = 32, PREFETCH_TO_L2 = 2 };

static uint64_t read_streams(const Line *lines, size_t length, size_t streams) {
    Half sum = {0};
    for (size_t i = 0; i < length; i++) {
        for (size_t stream = 0; stream < streams; stream++) {
            const Line *line = &lines[stream * length + i];
            __builtin_prefetch(line + PREFETCH_LINES, 0, PREFETCH_TO_L2);
            sum += line->low + line->high;
        }
    }
    return sum[0] + sum[1] + sum[2] + sum[3];
}

/* Sums the words of threads * streams runs of `length` lines; 32 more lines must follow them. */
uint64_t sum_lines(const Line *lines, size_t length, size_t streams, int threads) {
    uint64_t sum = 0;
#pragma omp parallel for num_threads(threads) reduction(+ : sum)
    for (int thread = 0; thread < threads; thread++)
        sum += read_streams(lines + (size_t)thread * streams * length, length, streams);
    return sum;
}
