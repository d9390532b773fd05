/* The entries of the IQ types' codebooks, in the two forms that a Codebook points to. */
#ifndef LOWGEMM_FORMATS_CODEBOOKS_H
#define LOWGEMM_FORMATS_CODEBOOKS_H

#include <stdint.h>

#define DECLARE_ENTRIES(name)                                                                      \
    extern const uint16_t lowgemm_##name##_words[];                                                \
    extern const uint8_t lowgemm_##name##_bytes[];

DECLARE_ENTRIES(iq1)
DECLARE_ENTRIES(iq2_xxs)
DECLARE_ENTRIES(iq2_xs)
DECLARE_ENTRIES(iq2_s)
DECLARE_ENTRIES(iq3_xxs)
DECLARE_ENTRIES(iq3_s)

#endif
