/* Takes over the methods of one of the host's plain buffers, so that no read, write or free can
 * pass a tensor that was packed out of it. */
#ifndef LOWGEMM_LLAMA_WATCH_H
#define LOWGEMM_LLAMA_WATCH_H

#include "host/layouts.h"

void watch(ggml_backend_buffer *buffer);
bool is_watched(const ggml_backend_buffer *buffer);

#endif
