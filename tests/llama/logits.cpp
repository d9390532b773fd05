// Usage: logits MODEL OUTPUT LOAD_MODE THREADS CONTEXTS [LORA]
// Runs a fixed prompt and then single tokens through each of several contexts at once. Writes
// floats: for each context and token, the logits and then the hidden state that they came from.
// Then prints its own status and mappings, with the model still loaded.
// $PROMPT_TOKENS, $ALL_TOKENS and $CONTEXT set the lengths, and $CACHE a ggml_type for K and V.
// $K_CACHE is one for K alone. $TEXT takes the place of the fixed tokens.
// With $UNIFIED=1 sequences share the cache, as in llama-server. $FLASH, $REPACK and $NO_HOST are
// the options of those names. $WORKERS lists RPC workers, which get all of the layers. With
// $LATER_CONTEXT, one with so many cells runs after the others, and then a usual one again.
// With $MEANWHILE=1 it starts as soon as the first has read its prompt.
// With $STEER=1 a control vector is added to every layer but the first.
// $OTHER_MODELS lists more models, which load at the same time as the first.
#include "ggml-rpc.h"
#include "llama-cpp.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <future>
#include <iostream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace {

int setting(const char *name, int usual) {
    const char *text = std::getenv(name);
    return text ? std::stoi(text) : usual;
}

void require(bool condition, const char *step) {
    if (condition) return;
    std::fprintf(stderr, "logits: could not %s\n", step);
    std::_Exit(1);
}

std::vector<llama_token> tokens_for(const llama_vocab *vocab, int count) {
    const char *text = std::getenv("TEXT");
    std::vector<llama_token> tokens(text ? std::strlen(text) : count);
    const int room = static_cast<int>(tokens.size());
    if (text)
        require(llama_tokenize(vocab, text, room, tokens.data(), room, false, false) >= count,
                "find enough text");
    else
        for (int i = 0; i < count; i++) tokens[i] = i * 101 % llama_vocab_n_tokens(vocab);
    return tokens;
}

std::atomic<bool> has_read_a_prompt;

std::vector<float> evaluate(llama_model *model, llama_adapter_lora *lora, int threads, int cells) {
    llama_context_params params = llama_context_default_params();
    const int prompt_tokens = setting("PROMPT_TOKENS", 37), all_tokens = setting("ALL_TOKENS", 48);
    params.n_ctx = params.n_batch = params.n_ubatch = (all_tokens / 256 + 1) * 256;
    if (cells) params.n_ctx = cells;
    params.type_k = params.type_v = static_cast<ggml_type>(setting("CACHE", GGML_TYPE_F16));
    params.type_k = static_cast<ggml_type>(setting("K_CACHE", params.type_k));
    params.kv_unified = setting("UNIFIED", 0);
    if (!setting("FLASH", 1)) params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.n_threads = params.n_threads_batch = threads;
    params.embeddings = true;
    const llama_context_ptr context(llama_init_from_model(model, params));
    require(context != nullptr, "create a context");
    float scale = 1;
    if (lora) require(llama_set_adapters_lora(context.get(), &lora, 1, &scale) == 0, "apply LoRA");
    if (setting("STEER", 0)) {
        const int width = llama_model_n_embd(model), layers = llama_model_n_layer(model);
        const std::vector<float> vector(static_cast<size_t>(width) * layers, 0.1F);
        require(llama_set_adapter_cvec(context.get(), vector.data(), vector.size(), width, 1,
                                       layers) == 0,
                "apply a control vector");
    }

    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    const llama_batch_ext_ptr owner(llama_batch_ext_init(context.get()));
    llama_batch_ext *batch = owner.get();
    const std::vector<llama_token> tokens = tokens_for(llama_model_get_vocab(model), all_tokens);
    std::vector<float> rows;
    for (llama_pos position = 0; position < all_tokens; position++) {
        const int last = llama_batch_ext_add_token(batch, 0, tokens[position]);
        llama_batch_ext_set_pos(batch, last, &position);
        llama_batch_ext_set_output_logits(batch, last, true);
        if (position + 1 < prompt_tokens) continue;
        require(llama_process(context.get(), LLAMA_PROCESS_TYPE_DECODE, batch) == 0, "decode");
        for (int i = 0; i <= last; i++) {
            const float *logits = llama_get_logits_ith(context.get(), i);
            const float *hidden = llama_get_embeddings_ith(context.get(), i);
            rows.insert(rows.end(), logits, logits + vocabulary);
            rows.insert(rows.end(), hidden, hidden + llama_model_n_embd(model));
        }
        llama_batch_ext_clear(batch);
        has_read_a_prompt = true;
    }
    return rows;
}

std::vector<std::string> listed(const char *name) {
    const char *text = std::getenv(name);
    std::istringstream list(text ? text : "");
    std::vector<std::string> items;
    for (std::string item; std::getline(list, item, ',');) items.push_back(item);
    return items;
}

bool add_workers() {
    for (const std::string &address : listed("WORKERS")) {
        ggml_backend_reg_t worker = ggml_backend_rpc_add_server(address.c_str());
        require(worker != nullptr, "reach a worker");
        ggml_backend_register(worker);
    }
    return !listed("WORKERS").empty();
}

std::atomic<size_t> unopened;

// Holds each loader at its first report, when it has its file open, until all have theirs.
llama_model_ptr load(const std::string &path, llama_model_params params) {
    params.progress_callback = [](float progress, void *) {
        if (progress == 0 && unopened > 0)
            for (--unopened; unopened > 0;) std::this_thread::yield();
        return true;
    };
    llama_model_ptr model(llama_model_load_from_file(path.c_str(), params));
    require(model != nullptr, "load the model");
    return model;
}

} // namespace

int main(int argc, char **argv) {
    require(argc == 6 || argc == 7, "read the arguments");
    ggml_backend_load_all();
    llama_model_params params = llama_model_default_params();
    params.load_mode = llama_load_mode_from_str(argv[3]);
    params.n_gpu_layers = add_workers() ? -1 : 0;
    params.use_extra_bufts = setting("REPACK", 1);
    params.no_host = setting("NO_HOST", 0);
    std::vector<std::future<llama_model_ptr>> others;
    unopened = 1 + listed("OTHER_MODELS").size();
    for (const std::string &path : listed("OTHER_MODELS"))
        others.push_back(std::async(std::launch::async, load, path, params));
    const llama_model_ptr model = load(argv[1], params);
    llama_adapter_lora *lora = argc == 7 ? llama_adapter_lora_init(model.get(), argv[6]) : nullptr;
    require(lora || argc == 6, "load the LoRA adapter");

    std::vector<std::future<std::vector<float>>> results(std::stoi(argv[5]));
    const auto start = [&](std::launch when, int cells) {
        return std::async(when, evaluate, model.get(), lora, std::stoi(argv[4]), cells);
    };
    for (auto &result : results) result = start(std::launch::async, setting("CONTEXT", 0));
    if (const int cells = setting("LATER_CONTEXT", 0)) {
        while (!has_read_a_prompt) std::this_thread::yield();
        results.push_back(
            start(setting("MEANWHILE", 0) ? std::launch::async : std::launch::deferred, cells));
        results.push_back(std::async(std::launch::deferred, [&] {
            std::this_thread::sleep_for(std::chrono::milliseconds(300)); // until the next review
            return start(std::launch::deferred, 0).get();
        }));
    }
    std::ofstream output(argv[2], std::ios::binary);
    for (auto &result : results) {
        const std::vector<float> rows = result.get();
        output.write(reinterpret_cast<const char *>(rows.data()),
                     static_cast<std::streamsize>(rows.size() * sizeof(float)));
    }
    require(output.flush().good(), "write the output");
    for (const char *file : {"/proc/self/status", "/proc/self/maps"})
        std::cout << std::ifstream(file).rdbuf();
}
