// A tensor in our buffer. It is packed where it can be, yet looks to the host like its own bytes.
#ifndef LOWGEMM_LLAMA_WEIGHT_HPP
#define LOWGEMM_LLAMA_WEIGHT_HPP

#include "adapter.hpp"

#include <array>
#include <atomic>
#include <map>
#include <mutex>

class Weight {
  public:
    // The room that a tensor needs in its buffer, packed or not.
    static size_t slot_bytes(const ggml_tensor &tensor);

    // Null unless the tensor is in our buffer, or is a view of one that is.
    static Weight *of(const ggml_tensor *tensor);

    // Without a slot it is never packed, and stays in the model's file if that is mapped.
    Weight(const ggml_tensor &tensor, char *own_slot);

    char *start() const { return slot ? slot : plain; }
    size_t source_bytes() const { return ggml_nbytes(&shape); }
    size_t held_bytes() const { return slot ? slot_bytes(shape) : source_bytes(); }

    // Offsets count the source's bytes.
    void write(const char *from, size_t offset, size_t size);
    void read(char *to, size_t offset, size_t size);
    void clear(uint8_t value);

    // Null unless it is packed.
    const Matrices *matrices() const { return packed.empty() ? nullptr : &packed; }

    // Those of the tensor or of a view of it, which is packed at first use. Null if the host must
    // do the product.
    const Matrices *matrices_of(const ggml_tensor &use);

    // Points the tensor, or a view of it, at the source's bytes, so that the host can run `op`.
    void lend(ggml_tensor &use, const ggml_tensor &op);

    // Packs again whatever the bytes have changed under.
    void refresh();

  private:
    struct Unmap {
        size_t bytes;
        void operator()(char *pages) const;
    };

    struct View {
        ggml_tensor shape;
        std::unique_ptr<char[]> memory;
        Matrices matrices;
    };

    bool map_again(const char *from);
    void pack_whole(const char *from);
    void pack_view(View &view, size_t threads) const;
    void read_packed(char *to, size_t offset, size_t size) const;
    char *writable();

    const ggml_tensor shape;
    char *const slot;
    Matrices packed;
    std::map<std::array<size_t, 8>, View> views;
    size_t view_bytes = 0;

    // The source's bytes, where they exist: in the slot while it is not packed, else in one of
    // these.
    char *plain = nullptr;
    std::unique_ptr<char[]> copy;
    std::unique_ptr<char, Unmap> mapping;

    std::atomic<bool> stale = false; // `plain` is newer than what is packed
    bool written_by_graphs = false;  // and may become so at any time
    std::mutex mutex;                // several contexts may plan their graphs at once
};

#endif
