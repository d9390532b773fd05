#include "watch.h"

#include <string.h>

#include "buffer.h"
#include "pages.h"
#include "residents.h"

/* Every plain buffer has the same. */
static Function free_as_host;

static void forget_all(Buffer *buffer) {
    forget_residents(ggml.backend_buffer_get_base(buffer), ggml.backend_buffer_get_size(buffer));
}

static void free_buffer(Buffer *buffer) {
    forget_all(buffer);
    if (free_as_host) ((void (*)(Buffer *))free_as_host)(buffer);
}

static void clear(Buffer *buffer, uint8_t value) {
    forget_all(buffer);
    memset(ggml.backend_buffer_get_base(buffer), value, ggml.backend_buffer_get_size(buffer));
}

static char *about_to_write(Tensor *tensor, size_t offset, size_t size) {
    char *start = (char *)tensor->data + offset;
    forget_residents(start, size);
    return start;
}

static void set_tensor(Buffer *buffer, Tensor *tensor, const void *data, size_t offset,
                       size_t size) {
    (void)buffer;
    memcpy(about_to_write(tensor, offset, size), data, size);
}

static void memset_tensor(Buffer *buffer, Tensor *tensor, uint8_t value, size_t offset,
                          size_t size) {
    (void)buffer;
    memset(about_to_write(tensor, offset, size), value, size);
}

static void get_tensor(Buffer *buffer, const Tensor *tensor, void *data, size_t offset,
                       size_t size) {
    (void)buffer;
    const char *start = (const char *)tensor->data + offset;
    read_residents(start, size, memcpy(data, start, size));
}

/* Our type has no method for copies and does not claim to be the host's memory, so the host copies
 * by reading and writing, in both directions. */
void watch(Buffer *buffer) {
    const Function methods[BUFFER_METHODS] = {
        [BUFFER_FREE] = (Function)free_buffer,     [BUFFER_BASE] = method_of(buffer, BUFFER_BASE),
        [BUFFER_MEMSET] = (Function)memset_tensor, [BUFFER_SET] = (Function)set_tensor,
        [BUFFER_GET] = (Function)get_tensor,       [BUFFER_CLEAR] = (Function)clear};
    free_as_host = method_of(buffer, BUFFER_FREE);
    refuse_huge_pages(ggml.backend_buffer_get_base(buffer), ggml.backend_buffer_get_size(buffer));
    take_over(buffer, methods);
}

bool is_watched(const Buffer *buffer) {
    return buffer && method_of(buffer, BUFFER_FREE) == (Function)free_buffer;
}
