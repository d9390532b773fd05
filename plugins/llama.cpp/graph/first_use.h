/* For hosts that offer us no weights: an RPC worker, and Ollama's own engine. There a quantized
 * matrix in a plain buffer is packed at its first product, and its bytes are given up. */
#ifndef LOWGEMM_LLAMA_FIRST_USE_H
#define LOWGEMM_LLAMA_FIRST_USE_H

#include "host/layouts.h"

/* It does nothing in other hosts: none is known never to reach into a buffer. */
void pack_at_first_use(const ggml_cgraph *graph);

#endif
