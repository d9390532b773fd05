/* The runtime's threads, as the library's executors. */
#ifndef LOWGEMM_ORT_THREADS_H
#define LOWGEMM_ORT_THREADS_H

#include "host/host.h"

lowgemm_executor on_pool(const OrtKernelContext *context, size_t threads);

/* Starts threads for a while, since the runtime lends none as it loads. */
lowgemm_executor on_own_threads(size_t threads);

#endif
