// Buffers that pack each weight as the host stores it.
#include "adapter.hpp"

#include "ggml-cpp.h"

#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <future>
#include <list>
#include <map>

namespace {

struct Unmap {
    size_t bytes;
    void operator()(char *pages) const { munmap(pages, bytes); }
};

using Pages = std::unique_ptr<char, Unmap>;

struct PackedTensor {
    void *slot;                            // its place in the plain buffer
    Pages source;                          // see map_again()
    std::shared_future<Matrices> matrices; // empty if packing failed; must go before `source`
};

struct Storage {
    // Holds what could not be packed. A packed tensor's slot is never touched, so it takes no
    // memory.
    ggml_backend_buffer_ptr plain;
    std::map<const ggml_tensor *, PackedTensor> packed;
    std::list<std::shared_future<Matrices>> being_packed;
    size_t tensors_awaited = 0;
};

Storage &storage_of(ggml_backend_buffer_t buffer) {
    return *static_cast<Storage *>(buffer->context);
}

// Empty, after a warning, if that fails.
Matrices pack(const ggml_tensor &tensor, const char *data) {
    Matrices matrices(tensor.ne[2] * tensor.ne[3]);
    for (size_t i = 0; i < matrices.size(); i++) {
        lowgemm_weights *weights = nullptr;
        if (lowgemm_from_ggml(ggml_type_name(tensor.type), data + i * tensor.nb[2], tensor.nb[2],
                              tensor.ne[1], tensor.ne[0], &weights) != LOWGEMM_OK) {
            GGML_LOG_WARN("lowgemm: leaving %s to the host: %s\n", tensor.name,
                          lowgemm_last_error());
            return {};
        }
        matrices[i].reset(weights);
    }
    return matrices;
}

// If `data` is in a mapped file, maps those pages again and points the tensor at them. They take no
// memory until they are read, and outlive the loader's mapping. So packing can go on in the
// background, and the host can still run any other operation on the tensor, as a few models need.
// The kernel refuses this for private memory, such as a read buffer that will be reused.
Pages map_again([[maybe_unused]] ggml_tensor *tensor, [[maybe_unused]] const char *data) {
#ifdef __linux__
    const size_t lead = reinterpret_cast<uintptr_t>(data) % sysconf(_SC_PAGESIZE);
    const size_t bytes = lead + ggml_nbytes(tensor);
    void *pages = mremap(const_cast<char *>(data - lead), 0, bytes, MREMAP_MAYMOVE);
    if (pages != MAP_FAILED) {
        tensor->data = static_cast<char *>(pages) + lead;
        return {static_cast<char *>(pages), Unmap{bytes}};
    }
#endif
    return {};
}

Matrices pack_mapped(const ggml_tensor &tensor, char *pages, size_t bytes) {
    Matrices matrices = pack(tensor, static_cast<const char *>(tensor.data));
    madvise(pages, bytes, MADV_DONTNEED); // the file keeps them
    return matrices;
}

void wait_for_a_free_cpu(std::list<std::shared_future<Matrices>> &jobs) {
    size_t cpus = 1;
    lowgemm_default_threads(&cpus); // join_host() has warned if this fails
    while (jobs.size() >= cpus)
        jobs.remove_if([](const auto &job) {
            return job.wait_for(std::chrono::microseconds(100)) != std::future_status::timeout;
        });
}

// False if the tensor's bytes still have to be stored.
bool start_packing(Storage &storage, ggml_tensor *tensor, const char *data) {
    PackedTensor packed = {tensor->data, map_again(tensor, data), {}};
    if (packed.source) {
        wait_for_a_free_cpu(storage.being_packed);
        packed.matrices = std::async(pack_mapped, *tensor, packed.source.get(),
                                     packed.source.get_deleter().bytes);
        storage.being_packed.push_back(packed.matrices);
    } else {
        packed.matrices = std::async(std::launch::deferred, pack, *tensor, data);
        if (packed.matrices.get().empty()) return false;
    }
    tensor->extra = &(storage.packed[tensor] = std::move(packed));
    return true;
}

void finish_loading(Storage &storage) {
    storage.being_packed.clear();
    size_t tensors = 0, bytes = 0;
    for (const auto &[tensor, packed] : storage.packed) {
        if (packed.matrices.get().empty()) continue;
        tensors++;
        bytes += ggml_nbytes(tensor);
    }
    const char *tier = "";
    lowgemm_isa(&tier);
    GGML_LOG_INFO("lowgemm: %s kernels took %zu tensors, %.2f MiB\n", tier, tensors,
                  static_cast<double>(bytes) / (1 << 20));
}

void set_tensor(ggml_backend_buffer_t buffer, ggml_tensor *tensor, const void *data, size_t offset,
                size_t size) {
    Storage &storage = storage_of(buffer);
    const bool whole = !tensor->view_src && size == ggml_nbytes(tensor);
    const auto old = storage.packed.find(tensor->view_src ? tensor->view_src : tensor);
    if (old != storage.packed.end()) {
        if (!whole) GGML_ABORT("lowgemm: %s is packed, so only all of it can be set", tensor->name);
        old->second.matrices.wait();
        tensor->data = old->second.slot;
        tensor->extra = nullptr;
        storage.packed.erase(old);
    }

    if (!whole || !is_packable(tensor) ||
        !start_packing(storage, tensor, static_cast<const char *>(data)))
        std::memcpy(static_cast<char *>(tensor->data) + offset, data, size);
    if (whole && storage.tensors_awaited > 0 && --storage.tensors_awaited == 0)
        finish_loading(storage);
}

void get_tensor(ggml_backend_buffer_t, const ggml_tensor *tensor, void *data, size_t offset,
                size_t size) {
    if (!host_can_read(tensor)) GGML_ABORT("lowgemm: %s is packed and unreadable", tensor->name);
    std::memcpy(data, static_cast<const char *>(tensor->data) + offset, size);
}

ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    auto storage = std::make_unique<Storage>();
    storage->plain.reset(ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size));
    if (!storage->plain) return nullptr;

    // Members are set by name, because their order changes from one llama.cpp to the next.
    ggml_backend_buffer_i methods = {};
    methods.free_buffer = [](ggml_backend_buffer_t buffer) { delete &storage_of(buffer); };
    methods.get_base = [](ggml_backend_buffer_t buffer) {
        return ggml_backend_buffer_get_base(storage_of(buffer).plain.get());
    };
    methods.init_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor *tensor) {
        if (!tensor->view_src) storage_of(buffer).tensors_awaited++;
        return GGML_STATUS_SUCCESS;
    };
    methods.set_tensor = set_tensor;
    methods.get_tensor = get_tensor;
    methods.clear = [](ggml_backend_buffer_t buffer, uint8_t value) {
        if (!storage_of(buffer).packed.empty()) GGML_ABORT("lowgemm: cannot clear packed weights");
        ggml_backend_buffer_clear(storage_of(buffer).plain.get(), value);
    };
    return ggml_backend_buffer_init(type, methods, storage.release(), size);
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

bool is_ours(const ggml_tensor *tensor) {
    return tensor && tensor->buffer && tensor->buffer->buft == buffer_type();
}

bool is_packable(const ggml_tensor *tensor) {
    if (tensor->view_src || ggml_is_empty(tensor) || !ggml_is_contiguous(tensor)) return false;
    for (size_t i = 0; lowgemm_ggml_type(i); i++)
        if (strcasecmp(lowgemm_ggml_type(i), ggml_type_name(tensor->type)) == 0) return true;
    return false;
}

const Matrices *packed_matrices(const ggml_tensor *tensor) {
    if (!is_ours(tensor) || !tensor->extra) return nullptr;
    const Matrices &matrices = static_cast<const PackedTensor *>(tensor->extra)->matrices.get();
    return matrices.empty() ? nullptr : &matrices;
}

bool host_can_read(const ggml_tensor *tensor) {
    const ggml_tensor *owner = tensor->view_src ? tensor->view_src : tensor;
    return !owner->extra || static_cast<const PackedTensor *>(owner->extra)->source;
}
