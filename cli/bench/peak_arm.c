#include "bench/peak.h"

#ifdef PEAKS_ARM

/* Runs `step` on each of 24 accumulators, numbered \r, with both factors in v0. */
#define ACCUMULATORS "8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define PEAK_LOOP(name, multiply_adds, step)                                                       \
    static double name(size_t iterations) {                                                        \
        size_t left = iterations;                                                                  \
        __asm__ volatile(".irp r,0," ACCUMULATORS "\nmovi v\\r\\().16b, #0\n.endr\n"               \
                         "1:\n.irp r," ACCUMULATORS "\n" step "\n.endr\n"                          \
                         "subs %0, %0, #1\nb.ne 1b"                                                \
                         : "+r"(left)                                                              \
                         :                                                                         \
                         : "cc", "v0", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15",       \
                           "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25",   \
                           "v26", "v27", "v28", "v29", "v30", "v31");                              \
        return 24.0 * (multiply_adds) * (double)iterations;                                        \
    }

PEAK_LOOP(neon_bytes, 8, "smlal v\\r\\().8h, v0.8b, v0.8b")
PEAK_LOOP(neon_floats, 4, "fmla v\\r\\().4s, v0.4s, v0.4s")
/* As numbers, since the assembler knows these only with their tier's flags. */
PEAK_LOOP(sdot, 16, ".inst 0x4e809400 + \\r")
PEAK_LOOP(smmla, 32, ".inst 0x4e80a400 + \\r")

const TierPeaks tier_peaks[] = {
    {"neon", {neon_bytes, neon_bytes, neon_floats}},
    {"dotprod", {sdot, sdot, neon_floats}},
    {"i8mm", {smmla, smmla, neon_floats}},
    {0},
};

#endif
