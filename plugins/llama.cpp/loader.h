/* Before it loads a model, the host tries each weight's operation on us, on the same thread. It
 * tells a buffer neither how a tensor will be used nor what the user asked for, so we note that. */
#ifndef LOWGEMM_LLAMA_LOADER_H
#define LOWGEMM_LLAMA_LOADER_H

#include "layouts.h"

/* Whether to take the weight of a trial operation. */
bool answer_loader(const Tensor *op);

/* Whether this thread's buffers are a loader's, and not a program's own or our proof's. */
bool is_loading_a_model(void);

bool is_only_looked_up(const Tensor *tensor);
bool host_locks_memory(void);

#endif
