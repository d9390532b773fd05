/* Each tensor in our buffer becomes a weight. */
#include "weights/buffer.h"

#include "os/pages.h"
#include "weights/budget.h"
#include "weights/residents.h"

/* Each weight has pages of its own. So, as in a GPU's buffer, the places that the host picks are
 * only numbers from here on, which init_tensor() replaces. */
enum { NOMINAL_BASE = 4096 };

static Word type_words[TYPE_WORDS];
ggml_backend_buffer_type *const our_buffer_type = (ggml_backend_buffer_type *)type_words;

static Storage *storage_in(const ggml_backend_buffer *buffer) {
    return context_of_buffer(buffer);
}

/* ---- A buffer's methods ---- */

static void free_storage(ggml_backend_buffer *buffer) {
    Storage *storage = storage_in(buffer);
    budget_forget(storage);
    storage_free(storage);
    free_pages((char *)storage, sizeof *storage);
}

static void *get_base(ggml_backend_buffer *buffer) {
    (void)buffer;
    return (void *)(uintptr_t)NOMINAL_BASE; // NOLINT(performance-no-int-to-ptr)
}

static int init_tensor(ggml_backend_buffer *buffer, ggml_tensor *tensor) {
    Weight *weight = tensor->view_src ? weight_of(tensor) : storage_add(storage_in(buffer), tensor);
    if (!weight) return GGML_STATUS_ALLOC_FAILED;
    if (tensor->view_src)
        weight_keep_address(weight);
    else
        tensor->data = weight->source;
    return GGML_STATUS_SUCCESS;
}

static void set_tensor(ggml_backend_buffer *buffer, ggml_tensor *tensor, const void *data,
                       size_t offset, size_t size) {
    Weight *weight = weight_of(tensor);
    const bool may_move = weight->may_move;
    storage_write(storage_in(buffer), weight, data, offset_of_row(tensor, 0, 0, 0) + offset, size);
    if (may_move) tensor->data = weight->source;
}

static void get_tensor(ggml_backend_buffer *buffer, const ggml_tensor *tensor, void *data,
                       size_t offset, size_t size) {
    (void)buffer;
    weight_read(weight_of(tensor), data, offset_of_row(tensor, 0, 0, 0) + offset, size);
}

static void memset_tensor(ggml_backend_buffer *buffer, ggml_tensor *tensor, uint8_t value,
                          size_t offset, size_t size) {
    storage_changes(storage_in(buffer));
    weight_fill(weight_of(tensor), value, offset_of_row(tensor, 0, 0, 0) + offset, size);
}

static void clear(ggml_backend_buffer *buffer, uint8_t value) {
    storage_changes(storage_in(buffer));
    for (Weight *weight = storage_in(buffer)->weights; weight; weight = weight->next)
        weight_fill(weight, value, 0, weight_source_bytes(weight));
}

/* ---- A tensor's weight ---- */

/* For a tensor in a buffer of our type. NULL in a watched or an empty one. */
static Storage *storage_of(const ggml_tensor *owner) {
    const bool is_ours = method_of(owner->buffer, BUFFER_SET) == (Function)set_tensor;
    return is_ours ? storage_in(owner->buffer) : NULL;
}

Weight *weight_of(const ggml_tensor *use) {
    const ggml_tensor *owner = owner_of(use);
    if (!is_in_our_buffer(owner)) return NULL;
    const Storage *storage = storage_of(owner);
    return storage ? storage_find(storage, owner) : find_resident(owner);
}

void settle_buffer_of(const ggml_tensor *use) {
    const ggml_tensor *owner = owner_of(use);
    if (is_in_our_buffer(owner) && storage_of(owner)) budget_settle(storage_of(owner));
}

void lend(const ggml_tensor *use, const ggml_tensor *op, bool writes) {
    const ggml_tensor *owner = owner_of(use);
    if (!is_in_our_buffer(owner)) return;
    if (!storage_of(owner))
        lend_residents(owner, op, writes);
    else if (weight_of(owner))
        weight_lend(weight_of(owner), op, writes);
}

void count_as_hosts(ggml_backend_buffer *buffer) {
    type_slot_of(buffer)->pointer = ggml.backend_cpu_buffer_type();
}

/* ---- The type's methods ---- */

/* The host's constructor takes its table by value, in a size that differs among hosts. So the host
 * makes a buffer around our storage, which it never reads, and we replace the methods. */
static ggml_backend_buffer *allocate_buffer(ggml_backend_buffer_type *type, size_t size) {
    static const Function methods[BUFFER_METHODS] = {
        [BUFFER_BASE] = (Function)get_base,        [BUFFER_INIT_TENSOR] = (Function)init_tensor,
        [BUFFER_MEMSET] = (Function)memset_tensor, [BUFFER_SET] = (Function)set_tensor,
        [BUFFER_GET] = (Function)get_tensor,       [BUFFER_CLEAR] = (Function)clear};
    Storage *storage = (Storage *)new_pages(sizeof *storage); /* the host wants it aligned */
    if (!storage || !storage_init(storage, size)) {
        free_pages((char *)storage, sizeof *storage);
        return NULL;
    }
    ggml_backend_buffer *buffer = ggml.backend_cpu_buffer_from_ptr(storage, size);
    take_over(buffer, type, methods);
    before_it_is_freed(buffer, free_storage);
    return buffer;
}

static const char *get_name(ggml_backend_buffer_type *type) {
    (void)type;
    return "CPU_LOWGEMM";
}

static size_t get_alignment(ggml_backend_buffer_type *type) {
    (void)type;
    return ggml.backend_buft_get_alignment(ggml.backend_cpu_buffer_type());
}

void lay_out_buffer_type(void) {
    const int *slots = host.layout.type_slots;
    type_words[slots[TYPE_NAME]].function = (Function)get_name;
    type_words[slots[TYPE_ALLOCATE]].function = (Function)allocate_buffer;
    type_words[slots[TYPE_ALIGNMENT]].function = (Function)get_alignment;
    type_words[host.layout.outline.type_methods].pointer = host.device;
}
