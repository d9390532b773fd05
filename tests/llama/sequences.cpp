// Usage: sequences MODEL OUTPUT SNAPSHOTS
// Does to the sequences of a recurrent model what a server does, and writes all logits as floats.
// With SNAPSHOTS above 0, it also rolls drafts back.
#include "llama-cpp.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <string>
#include <vector>

namespace {

constexpr int SEQUENCES = 4;

void require(bool condition, const char *step) {
    if (condition) return;
    std::fprintf(stderr, "sequences: could not %s\n", step);
    std::_Exit(1);
}

class Server {
  public:
    Server(llama_context *given, const char *path)
        : context(given), memory(llama_get_memory(given)), output(path, std::ios::binary) {}

    void decode(std::initializer_list<llama_seq_id> sequences, int tokens) {
        const int vocabulary =
            llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
        const llama_batch_ext_ptr batch(llama_batch_ext_init(context));
        int last = 0;
        for (const llama_seq_id sequence : sequences)
            for (llama_pos at = end_of(sequence), end = at + tokens; at < end; at++) {
                last = llama_batch_ext_add_token(batch.get(), sequence, ++drawn * 101 % vocabulary);
                llama_batch_ext_set_pos(batch.get(), last, &at);
                llama_batch_ext_set_output_logits(batch.get(), last, true);
            }
        require(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get()) == 0, "decode");
        for (int i = 0; i <= last; i++)
            output.write(reinterpret_cast<const char *>(llama_get_logits_ith(context, i)),
                         static_cast<std::streamsize>(vocabulary * sizeof(float)));
    }

    void remove(llama_seq_id sequence, llama_pos from = -1) {
        require(llama_memory_seq_rm(memory, sequence, from, -1), "remove tokens");
    }

    void copy(llama_seq_id from, llama_seq_id to) {
        remove(to);
        llama_memory_seq_cp(memory, from, to, -1, -1);
    }

    std::vector<uint8_t> save(llama_seq_id sequence) {
        std::vector<uint8_t> bytes(llama_state_seq_get_size(context, sequence));
        require(llama_state_seq_get_data(context, bytes.data(), bytes.size(), sequence) > 0,
                "save");
        return bytes;
    }

    void restore(const std::vector<uint8_t> &bytes, llama_seq_id sequence) {
        remove(sequence);
        require(llama_state_seq_set_data(context, bytes.data(), bytes.size(), sequence) > 0,
                "restore");
    }

    llama_pos end_of(llama_seq_id sequence) {
        return llama_memory_seq_pos_max(memory, sequence) + 1;
    }

  private:
    llama_context *context;
    llama_memory_t memory;
    std::ofstream output;
    int drawn = 0;
};

} // namespace

int main(int argc, char **argv) {
    require(argc == 4, "read the arguments");
    ggml_backend_load_all();
    const llama_model_ptr model(llama_model_load_from_file(argv[1], llama_model_default_params()));
    require(model != nullptr, "load the model");
    llama_context_params params = llama_context_default_params();
    params.n_ctx = 1024;
    params.n_seq_max = SEQUENCES;
    params.n_rs_seq = std::stoi(argv[3]);
    params.n_threads = params.n_threads_batch = 2;
    params.kv_unified = true;
    params.type_k = params.type_v = GGML_TYPE_F32; // or attention would round
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    const llama_context_ptr context(llama_init_from_model(model.get(), params));
    require(context != nullptr && llama_n_rs_seq(context.get()) == params.n_rs_seq, "start");

    Server server(context.get(), argv[2]);
    server.decode({0, 1, 2}, 21); // all start from one cell of zeros
    for (int i = 0; i < 2; i++) server.decode({0, 1, 2}, 1);
    server.decode({2, 0}, 1); // with a cell in between
    server.copy(0, 3);
    for (int i = 0; i < 2; i++) server.decode({3, 0, 1}, 1);
    server.remove(1);
    server.decode({0, 2, 3}, 2);
    const std::vector<uint8_t> saved = server.save(2);
    server.decode({2}, 5);
    server.restore(saved, 1);
    server.decode({1, 2}, 1);
    for (int back = 1; back <= static_cast<int>(params.n_rs_seq); back++) {
        server.decode({0, 3}, static_cast<int>(params.n_rs_seq) + 1);
        server.remove(3, server.end_of(3) - back);
        server.decode({0, 3}, 1);
    }
    server.decode({0, 1, 2, 3}, 1);
}
