// The entry point: checks the host, then joins its CPU backend. It registers no device, since a
// device would split the graph at every product and set two thread pools against each other.
#include "adapter.hpp"

#include "ggml-cpu.h"

#include <dlfcn.h>

#include <string>

namespace {

Host joined_host = {};

bool step_aside(const std::string &reason) {
    GGML_LOG_WARN("lowgemm: stepping aside: %s\n", reason.c_str());
    return false;
}

// Leaves out a suffix such as "-dev" or "-dirty".
std::string stem(const std::string &label) {
    return label.substr(0, label.find('-'));
}

// The host's commit is abbreviated, and BUILT_FOR_COMMIT is not.
bool host_is_our_build() {
    return stem(ggml_version()) == BUILT_FOR_VERSION &&
           std::string(BUILT_FOR_COMMIT).rfind(stem(ggml_commit()), 0) == 0;
}

// Looks in the library that holds the CPU backend, whose symbols need not be global.
template <class Function> Function *cpu_function(ggml_backend_reg_t cpu, const char *name) {
    Dl_info place;
    if (!dladdr(reinterpret_cast<void *>(cpu->iface.get_name), &place)) return nullptr;
    void *library = dlopen(place.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    return library ? reinterpret_cast<Function *>(dlsym(library, name)) : nullptr;
}

template <class Function> Function *offered(ggml_backend_reg_t cpu, const char *name) {
    return reinterpret_cast<Function *>(ggml_backend_reg_get_proc_address(cpu, name));
}

bool has_feature(ggml_backend_reg_t cpu, const std::string &name) {
    const auto list =
        offered<ggml_backend_feature *(ggml_backend_reg_t)>(cpu, "ggml_backend_get_features");
    for (auto *feature = list ? list(cpu) : nullptr; feature && feature->name; feature++)
        if (feature->name == name) return true;
    return false;
}

// The host hands its loader a copy of the list, which it makes once.
bool loader_sees_us(ggml_backend_reg_t cpu) {
    const auto list = offered<ggml_backend_buffer_type_t *(ggml_backend_dev_t)>(
        cpu, "ggml_backend_dev_get_extra_bufts");
    for (auto *type = list ? list(buffer_type()->device) : nullptr; type && *type; type++)
        if (*type == buffer_type()) return true;
    return false;
}

bool join_host() {
    // Nothing may rely on the host's private structures before this has passed.
    if (!host_is_our_build())
        return step_aside(std::string("the host is ggml ") + ggml_version() + " (" + ggml_commit() +
                          "), but the plug-in was built for " BUILT_FOR_VERSION
                          " (" BUILT_FOR_COMMIT "); run make llama-plugin LLAMA_CPP=<its source>");
    const char *tier = nullptr;
    if (lowgemm_isa(&tier) != LOWGEMM_OK) return step_aside(lowgemm_last_error());
    joined_host.packing_threads = 1;
    if (lowgemm_default_threads(&joined_host.packing_threads) != LOWGEMM_OK)
        GGML_LOG_WARN("lowgemm: packing on one thread: %s\n", lowgemm_last_error());

    ggml_backend_reg_t cpu = ggml_backend_reg_by_name("CPU");
    if (!cpu) return step_aside("the host has no CPU backend");
    // Sources without git history have no commit to tell them apart, so check what can be checked.
    buffer_type()->device = ggml_backend_reg_dev_get(cpu, 0);
    if (cpu->api_version != GGML_BACKEND_API_VERSION ||
        ggml_backend_buft_get_device(buffer_type()) != buffer_type()->device)
        return step_aside("the host's backend interface is not the one in its source's headers");

    joined_host.barrier = cpu_function<decltype(ggml_barrier)>(cpu, "ggml_barrier");
    joined_host.is_numa = offered<decltype(ggml_is_numa)>(cpu, "ggml_backend_cpu_is_numa");
    joined_host.set_threads =
        offered<decltype(ggml_backend_cpu_set_n_threads)>(cpu, "ggml_backend_set_n_threads");
    const auto extra_types = cpu_function<decltype(ggml_backend_cpu_get_extra_buffer_types)>(
        cpu, "_Z39ggml_backend_cpu_get_extra_buffer_typesv");
    if (!joined_host.barrier || !joined_host.is_numa || !joined_host.set_threads || !extra_types)
        return step_aside("the host's CPU backend is not a shared library with visible symbols");

    buffer_type()->context = new_hooks();
    insert_among(extra_types(), has_feature(cpu, "SME"));
    if (!loader_sees_us(cpu))
        return step_aside("the plug-in must be loaded before the first model");
    warn_of_gpus();
    return true;
}

} // namespace

const Host &host() {
    return joined_host;
}

// The host skips a backend that scores 0. It may ask many times.
extern "C" __attribute__((visibility("default"))) int ggml_backend_score() {
    static const bool joined = join_host();
    return joined;
}

extern "C" __attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init() {
    static ggml_backend_reg registration = [] {
        ggml_backend_reg made = {};
        made.api_version = GGML_BACKEND_API_VERSION;
        made.iface.get_name = [](ggml_backend_reg_t) { return "lowgemm"; };
        made.iface.get_device_count = [](ggml_backend_reg_t) { return size_t{0}; };
        return made;
    }();
    return ggml_backend_score() ? &registration : nullptr;
}

// Most of llama.cpp's programs read GGML_BACKEND_PATH only if no backend is linked into them, so
// the plug-in also joins by itself, for LD_PRELOAD. That reaches programs without ggml too.
__attribute__((constructor)) static void join_when_preloaded() {
    if (!dlsym(RTLD_DEFAULT, "ggml_commit") || !dlsym(RTLD_DEFAULT, "ggml_backend_load_all"))
        return;
    if (ggml_backend_reg_count() == 0) ggml_backend_load_all(); // as llama_backend_init() would
    ggml_backend_score();
}
