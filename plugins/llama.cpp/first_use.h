/* For hosts that offer us no weights: an RPC worker, and Ollama's own engine. There a quantized
 * matrix in a plain buffer is packed at its first product, and its bytes are given up. */
#ifndef LOWGEMM_LLAMA_FIRST_USE_H
#define LOWGEMM_LLAMA_FIRST_USE_H

#include "layouts.h"

/* Turns this on, if the program is such a host. No other is known never to reach into a buffer. */
void first_use_begin(void);

/* For each node that the host plans, before anything else. Afterwards weight_of() is true to all of
 * the node's tensors. */
void first_use_planned(const Tensor *op);

#endif
