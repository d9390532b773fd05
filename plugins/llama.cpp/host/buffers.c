#include "host/buffers.h"

#include <stdlib.h>

#include "os/threads.h"

typedef void (*Free)(ggml_backend_buffer *);

typedef struct Notice {
    struct Notice *next;
    ggml_backend_buffer *buffer;
    Free notify, free_as_before;
} Notice;

static Mutex mutex = UNLOCKED;
static Notice *notices; /* the newest first */

/* Each word is written once, since another thread may be calling a method. */
void take_over(ggml_backend_buffer *buffer, ggml_backend_buffer_type *type,
               const Function methods[BUFFER_METHODS]) {
    const int *slots = host.layout.buffer_slots, count = host.layout.outline.buffer_methods;
    Word ours[MOST_METHODS + 1] = {0};
    for (size_t i = 0; i < BUFFER_METHODS; i++) ours[slots[i]].function = methods[i];
    ours[count].pointer = type;
    for (int i = 0; i <= count; i++)
        if (i != slots[BUFFER_FREE]) words_of(buffer)[i] = ours[i];
}

/* In Ollama, the host's own method deletes the buffer. */
static void free_buffer(ggml_backend_buffer *buffer) {
    lock(&mutex);
    Notice **link = &notices;
    while ((*link)->buffer != buffer) link = &(*link)->next;
    Notice *notice = *link;
    *link = notice->next;
    unlock(&mutex);
    notice->notify(buffer);
    if (notice->free_as_before) notice->free_as_before(buffer);
    free(notice);
}

void before_it_is_freed(ggml_backend_buffer *buffer, Free notify) {
    Notice *notice = allocate(1, sizeof *notice);
    lock(&mutex);
    *notice = (Notice){notices, buffer, notify, (Free)method_of(buffer, BUFFER_FREE)};
    notices = notice;
    words_of(buffer)[host.layout.buffer_slots[BUFFER_FREE]].function = (Function)free_buffer;
    unlock(&mutex);
}
