// Our buffers. Each tensor gets a slot in one of the host's plain buffers, and is packed into it as
// the host stores it.
#include "weight.hpp"

#include "ggml-cpp.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <list>

namespace {

// A packed tensor is a little larger than the place that the host picks for it. So, as in a GPU's
// buffer, those places are only numbers from here on, and init_tensor() gives each a real one.
constexpr uintptr_t NOMINAL_BASE = 4096;

struct Storage {
    std::vector<ggml_backend_buffer_ptr> blocks; // one, unless packing grows by over a sixteenth
    char *next = nullptr;
    size_t left = 0;
    std::list<Weight> weights;
    size_t tensors_awaited = 0;
    bool locking_failed = false;
};

Storage &storage_of(ggml_backend_buffer_t buffer) {
    return *static_cast<Storage *>(buffer->context);
}

// They spare decode its TLB misses, but are too coarse for --numa to place.
void ask_for_huge_pages([[maybe_unused]] char *start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr size_t HUGE_PAGE = 2 << 20;
    const size_t gap = -reinterpret_cast<uintptr_t>(start) % HUGE_PAGE;
    if (bytes >= gap + HUGE_PAGE && !host().is_numa())
        madvise(start + gap, (bytes - gap) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
}

// A new block is meant for all of the buffer that is still to come. Null if there is no memory.
char *take_slot(Storage &storage, size_t bytes, size_t still_to_come) {
    bytes = GGML_PAD(std::max<size_t>(bytes, 1), CACHE_LINE);
    if (bytes > storage.left) {
        const size_t size = std::max(bytes, still_to_come + still_to_come / 16);
        ggml_backend_buffer_ptr block(
            ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size));
        if (!block) return nullptr;
        storage.next = static_cast<char *>(ggml_backend_buffer_get_base(block.get()));
        storage.left = size;
        storage.blocks.push_back(std::move(block));
        ask_for_huge_pages(storage.next, size);
    }
    storage.left -= bytes;
    storage.next += bytes;
    return storage.next - bytes;
}

ggml_status init_tensor(ggml_backend_buffer_t buffer, ggml_tensor *tensor) try {
    if (tensor->view_src) return GGML_STATUS_SUCCESS;
    Storage &storage = storage_of(buffer);
    char *slot = nullptr;
    if (!is_only_looked_up(tensor)) {
        const size_t place = reinterpret_cast<uintptr_t>(tensor->data) - NOMINAL_BASE;
        slot = take_slot(storage, Weight::slot_bytes(*tensor), buffer->size - place);
        if (!slot) return GGML_STATUS_ALLOC_FAILED;
    }
    Weight &weight = storage.weights.emplace_back(*tensor, slot);
    tensor->extra = &weight;
    tensor->data = weight.start();
    storage.tensors_awaited++;
    return GGML_STATUS_SUCCESS;
} catch (const std::bad_alloc &) {
    return GGML_STATUS_ALLOC_FAILED;
}

void lock(Storage &storage, const Weight &weight) {
    if (storage.locking_failed || mlock(weight.start(), weight.held_bytes()) == 0) return;
    GGML_LOG_WARN("lowgemm: could not lock the packed weights in memory: %s; see ulimit -l\n",
                  std::strerror(errno));
    storage.locking_failed = true;
}

void report(const Storage &storage) {
    size_t tensors = 0, bytes = 0;
    for (const Weight &weight : storage.weights) {
        if (!weight.matrices()) continue;
        tensors++;
        bytes += weight.source_bytes();
    }
    const char *tier = "";
    lowgemm_isa(&tier);
    GGML_LOG_INFO("lowgemm: %s kernels took %zu tensors, %.2f MiB\n", tier, tensors,
                  static_cast<double>(bytes) / (1 << 20));
}

void set_tensor(ggml_backend_buffer_t buffer, ggml_tensor *tensor, const void *data, size_t offset,
                size_t size) {
    Storage &storage = storage_of(buffer);
    Weight &weight = *Weight::of(tensor);
    weight.write(static_cast<const char *>(data), offset_of_row(*tensor, 0, 0, 0) + offset, size);
    if (size != weight.source_bytes() || storage.tensors_awaited == 0) return;
    if (host_locks_memory()) lock(storage, weight);
    if (--storage.tensors_awaited == 0) report(storage);
}

void get_tensor(ggml_backend_buffer_t, const ggml_tensor *tensor, void *data, size_t offset,
                size_t size) {
    Weight::of(tensor)->read(static_cast<char *>(data), offset_of_row(*tensor, 0, 0, 0) + offset,
                             size);
}

ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    // Members are set by name, because their order changes from one llama.cpp to the next.
    ggml_backend_buffer_i methods = {};
    methods.free_buffer = [](ggml_backend_buffer_t buffer) { delete &storage_of(buffer); };
    methods.get_base = [](ggml_backend_buffer_t) {
        return reinterpret_cast<void *>(NOMINAL_BASE); // NOLINT(performance-no-int-to-ptr)
    };
    methods.init_tensor = init_tensor;
    methods.set_tensor = set_tensor;
    methods.get_tensor = get_tensor;
    methods.memset_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor *tensor, uint8_t value,
                               size_t offset, size_t bytes) {
        set_tensor(buffer, tensor, std::vector<uint8_t>(bytes, value).data(), offset, bytes);
    };
    methods.clear = [](ggml_backend_buffer_t buffer, uint8_t value) {
        for (Weight &weight : storage_of(buffer).weights) weight.clear(value);
    };
    return ggml_backend_buffer_init(type, methods, new Storage, size);
}

} // namespace

ggml_backend_buffer_type_t buffer_type() {
    static ggml_backend_buffer_type type = [] {
        ggml_backend_buffer_type made = {};
        made.iface.get_name = [](ggml_backend_buffer_type_t) { return "CPU_LOWGEMM"; };
        made.iface.alloc_buffer = alloc_buffer;
        made.iface.get_alignment = [](ggml_backend_buffer_type_t) {
            return ggml_backend_buft_get_alignment(ggml_backend_cpu_buffer_type());
        };
        return made;
    }();
    return &type;
}
