#include "qmoe/mode.h"

#include <stdlib.h>
#include <string.h>

enum { INT8_LEVEL = 4, LONGEST_INT8_BLOCK = 256 };
enum { SHORTEST_LUT_BLOCK = 32, LONGEST_LUT_RUN = 64, LUT_ROWS = 128 };

#if defined(__x86_64__) || defined(_M_X64)
enum { RUNTIME_HAS_LUT = true };
#else
enum { RUNTIME_HAS_LUT = false };
#endif

/* The runtime's int8 kernels for experts came with accuracy_level, and this variable overrides it.
 * It has no fp32 kernel for 8 bits. */
static bool runtime_wants_int8(const QmoeSpec *spec, size_t bits) {
    const Attribute *level = &spec->attributes[QMOE_accuracy_level];
    const char *forced = getenv("ORT_QMOE_CPU_QNBIT_GEMM");
    if (!level->present) return false;
    if (forced && *forced) return !strcmp(forced, "int8");
    return bits == 8 || level->integer == INT8_LEVEL;
}

/* Its tables for 2 bits have a scale for every 64 activations or fewer, and ours one a block. */
static lowgemm_compute match_runtimes_lut(const Geometry *g) {
    if (!RUNTIME_HAS_LUT || g->block_size < SHORTEST_LUT_BLOCK || g->n % LUT_ROWS)
        return LOWGEMM_COMPUTE_FP32;
    return g->block_size <= LONGEST_LUT_RUN ? LOWGEMM_COMPUTE_LUT : LOWGEMM_COMPUTE_INT16;
}

static lowgemm_compute runtime_mode_of(const QmoeSpec *spec, const Geometry *g, bool prepacked) {
    if (!g->block_size || g->k % g->block_size) return LOWGEMM_COMPUTE_FP32;
    if (g->bits == 2) return match_runtimes_lut(g);
    return prepacked && g->block_size <= LONGEST_INT8_BLOCK && runtime_wants_int8(spec, g->bits)
               ? LOWGEMM_COMPUTE_INT8
               : LOWGEMM_COMPUTE_FP32;
}

/* The runtime chooses for each projection, and here one mode serves them all. */
static lowgemm_compute runtime_mode(const QmoeSpec *spec, bool prepacked) {
    const lowgemm_compute first = runtime_mode_of(spec, spec->geometry, prepacked);
    for (const Geometry *g = spec->geometry + 1; g < spec->geometry + PROJECTIONS; g++)
        if (g->n && runtime_mode_of(spec, g, prepacked) != first) return LOWGEMM_COMPUTE_FP32;
    return first;
}

static bool lut_serves(const QmoeSpec *spec) {
    for (const Geometry *g = spec->geometry; g < spec->geometry + PROJECTIONS; g++)
        if (g->n && (g->bits != 2 || (g->block_size && g->block_size < SHORTEST_LUT_BLOCK)))
            return false;
    return true;
}

lowgemm_compute choose_qmoe_mode(const QmoeSpec *spec, const char *name, bool prepacked,
                                 Settings *settings) {
    const bool refused =
        settings->override && settings->compute == LOWGEMM_COMPUTE_LUT && !lut_serves(spec);
    const bool asked = settings->override && !refused;
    const lowgemm_compute mode = asked ? settings->compute : runtime_mode(spec, prepacked);
    if (refused) {
        bool warn = atomic_exchange(&settings->warn_of_refusal, false); /* once is enough */
        say(&settings->log, warn ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_INFO,
            "node '%s' keeps %s, not lut, which needs 2-bit weights in blocks of 32 and up", name,
            compute_name(mode));
    }
    say(&settings->log, ORT_LOGGING_LEVEL_VERBOSE, "node '%s' runs in %s", name,
        compute_name(mode));
    if (!asked && mode == LOWGEMM_COMPUTE_FP32 &&
        atomic_exchange(&settings->suggest_compute, false))
        say(&settings->log, ORT_LOGGING_LEVEL_WARNING,
            "QMoE node '%s' runs in fp32; compute=\"int8\" or \"int16\" would be faster", name);
    return mode;
}
