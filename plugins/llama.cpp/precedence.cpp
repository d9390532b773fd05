// The loader gives a weight to the first buffer type that takes it: a GPU's pinned memory, then the
// CPU backend's extra types in their order, then plain memory.
#include "adapter.hpp"

#include <cstdlib>
#include <string>

namespace {

std::string variable(const char *name) {
    const char *value = std::getenv(name);
    return value ? value : "";
}

bool user_puts_us_first() {
    const std::string value = variable("LOWGEMM_FIRST");
    if (!value.empty() && value != "0" && value != "1")
        GGML_LOG_WARN("lowgemm: ignoring LOWGEMM_FIRST: expected 0 or 1, got \"%s\"\n",
                      value.c_str());
    return value == "1";
}

// The host lists AMX only where the CPU has it, but KleidiAI on any Arm CPU.
bool uses_a_matrix_unit(const std::string &name, bool has_sme) {
    return name == "AMX" ||
           (name == "CPU_KLEIDIAI" && has_sme && variable("GGML_KLEIDIAI_SME") != "0");
}

} // namespace

// Behind kernels for matrix units, which lowgemm lacks, and ahead of the host's own repacking.
void insert_among(std::vector<ggml_backend_buffer_type_t> &extra_types, bool has_sme) {
    const bool first = user_puts_us_first();
    auto place = extra_types.begin();
    for (auto type = extra_types.begin(); !first && type != extra_types.end(); type++) {
        if (!*type || !uses_a_matrix_unit(ggml_backend_buft_name(*type), has_sme)) continue;
        GGML_LOG_WARN("lowgemm: leaving the host's %s kernels the tensors that they take; "
                      "LOWGEMM_FIRST=1 takes those too\n",
                      ggml_backend_buft_name(*type));
        place = type + 1;
    }
    extra_types.insert(place, buffer_type());
}

// Asking a device for its buffer type could start its driver, so this only sees that it has one.
void warn_of_gpus() {
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        ggml_backend_dev_t device = ggml_backend_dev_get(i);
        if (!device->iface.get_host_buffer_type) continue;
        GGML_LOG_WARN("lowgemm: with %s in use, llama.cpp offers us no layer that stays on the CPU "
                      "unless you pass --no-host\n",
                      ggml_backend_dev_name(device));
        return;
    }
}
