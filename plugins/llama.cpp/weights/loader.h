/* Before it loads a model, the host tries each weight's operation on us, on the same thread. It
 * tells a buffer neither how a tensor will be used nor what the user asked for, so we note that. */
#ifndef LOWGEMM_LLAMA_LOADER_H
#define LOWGEMM_LLAMA_LOADER_H

#include "host/host.h"

/* Whether to take a weight whose operation we run: a product, or else a look-up. */
bool accept_from_loader(const ggml_tensor *weight, bool is_multiplied);

/* Why we last declined weights that we could have run. It has no text if we took the latest. */
void remember_refusal(const Remark *remark);
Remark latest_refusal(void);

/* Whether this thread's buffers are a loader's, and not a program's own or our proof's. */
bool is_loading_a_model(void);

bool is_only_looked_up(const ggml_tensor *tensor);
bool host_locks_memory(void);

#endif
