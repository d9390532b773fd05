/* What Linux tells of this process's memory. */
#ifndef LOWGEMM_LLAMA_PROCESS_H
#define LOWGEMM_LLAMA_PROCESS_H

#include <stddef.h>

/* How many more bytes it may have, and the words for what decides that. */
typedef struct {
    size_t bytes;
    const char *limit;
} Room;

/* For pages of any kind. A file's pages can be dropped, so those in use count as free. */
Room room_in_memory(void);

/* The same for pages that no file backs. */
Room room_for_private_memory(void);

Room room_for_addresses(void);

size_t locked_bytes(void);

/* What a model with so many bytes of weights needs. The host's own share is a guess, since the
 * context that decides it comes later. */
size_t with_host_share(size_t weight_bytes);

#endif
