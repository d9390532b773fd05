#include "weights/watch.h"

#include <string.h>

#include "os/pages.h"
#include "weights/buffer.h"
#include "weights/residents.h"

/* A plan may have relied on a tensor in it being left to the host. */
static void forget_all(ggml_backend_buffer *buffer) {
    forget_residents(ggml.backend_buffer_get_base(buffer), ggml.backend_buffer_get_size(buffer));
    weights_epoch++;
}

static void clear(ggml_backend_buffer *buffer, uint8_t value) {
    forget_all(buffer);
    memset(ggml.backend_buffer_get_base(buffer), value, ggml.backend_buffer_get_size(buffer));
}

static char *about_to_write(ggml_tensor *tensor, size_t offset, size_t size) {
    char *start = (char *)tensor->data + offset;
    forget_residents(start, size);
    return start;
}

static void set_tensor(ggml_backend_buffer *buffer, ggml_tensor *tensor, const void *data,
                       size_t offset, size_t size) {
    (void)buffer;
    memcpy(about_to_write(tensor, offset, size), data, size);
}

static void memset_tensor(ggml_backend_buffer *buffer, ggml_tensor *tensor, uint8_t value,
                          size_t offset, size_t size) {
    (void)buffer;
    memset(about_to_write(tensor, offset, size), value, size);
}

static void get_tensor(ggml_backend_buffer *buffer, const ggml_tensor *tensor, void *data,
                       size_t offset, size_t size) {
    (void)buffer;
    read_among_residents((const char *)tensor->data + offset, size, data);
}

/* Our type has no method for copies and does not claim to be the host's memory, so the host copies
 * by reading and writing, in both directions. */
void watch(ggml_backend_buffer *buffer) {
    const Function methods[BUFFER_METHODS] = {[BUFFER_BASE] = method_of(buffer, BUFFER_BASE),
                                              [BUFFER_MEMSET] = (Function)memset_tensor,
                                              [BUFFER_SET] = (Function)set_tensor,
                                              [BUFFER_GET] = (Function)get_tensor,
                                              [BUFFER_CLEAR] = (Function)clear};
    refuse_huge_pages(ggml.backend_buffer_get_base(buffer), ggml.backend_buffer_get_size(buffer));
    before_it_is_freed(buffer, forget_all);
    take_over(buffer, our_buffer_type, methods);
}

bool is_watched(const ggml_backend_buffer *buffer) {
    return buffer && method_of(buffer, BUFFER_SET) == (Function)set_tensor;
}
