/* Holds the GGUF decoders to the formats' definitions. The rest of `check` cannot, because its
 * reference and its float64 product both read the weights through those decoders. */
#ifndef LOWGEMM_CLI_KNOWN_BLOCKS_H
#define LOWGEMM_CLI_KNOWN_BLOCKS_H

/* What is wrong with the library's reading of a GGUF type, or NULL. */
const char *known_blocks_failure(const char *type);

#endif
