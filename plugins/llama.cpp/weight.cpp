#include "weight.hpp"

#include "packed.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace {

// Views beyond this many times their tensor's size are left to the host.
constexpr size_t VIEW_BUDGET = 2;

// Not zeroed, so it takes no memory until it is written.
std::unique_ptr<char[]> allocate(size_t bytes) {
    return std::unique_ptr<char[]>(new char[bytes]);
}

bool can_pack_whole(const ggml_tensor &tensor) {
    return is_packable(tensor) && ggml_is_contiguous(&tensor);
}

void leave_to_host(const ggml_tensor &tensor, const char *reason) {
    GGML_LOG_WARN("lowgemm: leaving %s to the host: %s\n", tensor.name, reason);
}

} // namespace

size_t Weight::slot_bytes(const ggml_tensor &tensor) {
    return std::max(ggml_nbytes(&tensor), can_pack_whole(tensor) ? packed_bytes(tensor) : 0);
}

Weight *Weight::of(const ggml_tensor *tensor) {
    if (!tensor) return nullptr;
    const ggml_tensor *owner = tensor->view_src ? tensor->view_src : tensor;
    const bool ours = owner->buffer && owner->buffer->buft == buffer_type();
    return ours ? static_cast<Weight *>(owner->extra) : nullptr;
}

Weight::Weight(const ggml_tensor &tensor, char *own_slot)
    : shape(tensor), slot(own_slot), plain(own_slot) {
    writable();
}

// ---- The source's bytes ----

void Weight::Unmap::operator()(char *pages) const {
    munmap(pages, bytes);
}

// Maps a file's pages again, so that they outlive the loader's mapping and take no memory of their
// own. The kernel refuses this for private memory, such as a read buffer that will be reused.
bool Weight::map_again([[maybe_unused]] const char *from) {
#ifdef __linux__
    const size_t lead = reinterpret_cast<uintptr_t>(from) % sysconf(_SC_PAGESIZE);
    const size_t bytes = lead + source_bytes();
    void *pages = mremap(const_cast<char *>(from - lead), 0, bytes, MREMAP_MAYMOVE);
    if (pages != MAP_FAILED) {
        mapping = {static_cast<char *>(pages), Unmap{bytes}};
        plain = mapping.get() + lead;
        copy.reset();
        return true;
    }
#endif
    return false;
}

void Weight::read_packed(char *to, size_t offset, size_t size) const {
    const size_t row_bytes = ggml_row_size(shape.type, shape.ne[0]), rows = shape.ne[1];
    std::vector<char> blocks(row_bytes);
    for (size_t row = offset / row_bytes, skip = offset % row_bytes; size > 0; row++, skip = 0) {
        expect(lowgemm_to_ggml(packed[row / rows].get(), row % rows, 1, blocks.data(), row_bytes));
        const size_t count = std::min(size, row_bytes - skip);
        to = std::copy_n(blocks.data() + skip, count, to);
        size -= count;
    }
}

char *Weight::writable() {
    if (plain && !mapping) return plain;
    copy = allocate(source_bytes());
    if (mapping) std::memcpy(copy.get(), plain, source_bytes());
    if (matrices()) read_packed(copy.get(), 0, source_bytes());
    mapping.reset();
    return plain = copy.get();
}

void Weight::read(char *to, size_t offset, size_t size) {
    const std::lock_guard lock(mutex);
    if (plain)
        std::memcpy(to, plain + offset, size);
    else
        read_packed(to, offset, size);
}

void Weight::write(const char *from, size_t offset, size_t size) {
    const std::lock_guard lock(mutex);
    const bool whole = size == source_bytes();
    if (whole && !slot && map_again(from)) return;
    if (slot && !matrices() && can_pack_whole(shape)) {
        if (whole) pack_whole(from);
        if (matrices()) return;
        if (offset == 0) leave_to_host(shape, whole ? lowgemm_last_error() : "it comes in pieces");
    }
    if (whole && !plain) {
        pack(shape, from, slot, host().packing_threads);
        for (auto &[key, view] : views) pack_view(view, host().packing_threads);
        return;
    }
    std::memcpy(writable() + offset, from, size);
    stale = true;
}

void Weight::clear(uint8_t value) {
    const std::lock_guard lock(mutex);
    if (matrices()) {
        packed.clear();
        views.clear();
        view_bytes = 0;
        copy.reset();
        plain = slot;
    }
    std::memset(writable(), value, source_bytes());
}

void Weight::lend(ggml_tensor &use, const ggml_tensor &op) {
    const std::lock_guard lock(mutex);
    if (!plain)
        GGML_LOG_INFO("lowgemm: %s needs a second, unpacked copy of %s\n", ggml_op_desc(&op),
                      shape.name);
    const bool writes = &use == &op;
    char *bytes = (writes || !plain ? writable() : plain) + offset_of_row(use, 0, 0, 0);
    if (use.data != bytes) use.data = bytes; // another context may be reading it
    if (writes) stale = written_by_graphs = true;
}

// ---- The packed matrices ----

void Weight::pack_whole(const char *from) {
    if (!packed_bytes(shape)) return;
    pack(shape, from, slot, host().packing_threads);
    packed = adopt(shape, slot);
    if (!matrices()) return;
    plain = nullptr;
    stale = written_by_graphs = false; // until a graph that writes it is planned again
}

void Weight::pack_view(View &view, size_t threads) const {
    const ggml_tensor &use = view.shape;
    const size_t row_bytes = ggml_row_size(use.type, use.ne[0]);
    const auto blocks = allocate(ggml_nrows(&use) * row_bytes);
    for (int64_t row = 0; row < ggml_nrows(&use); row++) {
        const size_t offset = offset_of_row(use, row % use.ne[1], row / use.ne[1] % use.ne[2],
                                            row / use.ne[1] / use.ne[2]);
        char *to = blocks.get() + row * row_bytes;
        if (plain)
            std::memcpy(to, plain + offset, row_bytes);
        else
            read_packed(to, offset, row_bytes);
    }
    pack(use, blocks.get(), view.memory.get(), threads);
}

const Matrices *Weight::matrices_of(const ggml_tensor &use) {
    if (!matrices() || !use.view_src) return matrices();
    if (use.type != shape.type || !is_packable(use)) return nullptr;
    if (ggml_are_same_shape(&use, &shape) && ggml_is_contiguous(&use)) return matrices();

    std::array<size_t, 8> key = {use.view_offs, use.nb[1], use.nb[2], use.nb[3]};
    std::copy_n(use.ne, 4, key.begin() + 4);
    const std::lock_guard lock(mutex);
    auto found = views.find(key);
    if (found == views.end()) {
        const size_t bytes = packed_bytes(use);
        if (!bytes || view_bytes > VIEW_BUDGET * slot_bytes(shape)) return nullptr;
        GGML_LOG_INFO("lowgemm: packing a view of %s as well, %.2f MiB\n", shape.name,
                      static_cast<double>(bytes) / (1 << 20));
        found = views.try_emplace(key).first;
        View &view = found->second;
        view.shape = use;
        view.memory = allocate(bytes);
        pack_view(view, host().packing_threads);
        view.matrices = adopt(use, view.memory.get());
        view_bytes += bytes;
    }
    return found->second.matrices.empty() ? nullptr : &found->second.matrices;
}

// On one thread, since the host's others are at work in the graph that asks.
void Weight::refresh() {
    if (!stale) return;
    const std::lock_guard lock(mutex);
    if (!stale) return;
    pack(shape, plain, slot, 1);
    for (auto &[key, view] : views) pack_view(view, 1);
    stale = written_by_graphs;
}
