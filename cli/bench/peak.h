/* Loops that multiply and add as fast as a tier's instructions can, and do nothing else.
 * They are assembly, so they need no compiler flags and no optimizer can change them. */
#ifndef LOWGEMM_CLI_PEAK_H
#define LOWGEMM_CLI_PEAK_H

#include <stddef.h>

typedef enum {
    PEAK_LOW_BIT, /* int8 activations by codes of up to 6 bits */
    PEAK_8_BIT,   /* by 8-bit codes */
    PEAK_FLOAT,
    PEAKS
} PeakKind;

/* Returns how many multiply-adds it did. */
typedef double PeakLoop(size_t iterations);

typedef struct {
    const char *tier;
    PeakLoop *loops[PEAKS];
} TierPeaks;

#if defined(__GNUC__) && defined(__x86_64__)
#define PEAKS_X86
#elif defined(__GNUC__) && defined(__aarch64__)
#define PEAKS_ARM
#else
#define PEAKS_NONE
#endif

/* Ends with a null name. */
extern const TierPeaks tier_peaks[];

#endif
