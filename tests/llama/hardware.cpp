// Stands in for hardware that the tests' machine lacks, when it is preloaded before the plug-in.
// HARDWARE names it: AMX, CPU_KLEIDIAI, SME, GPU and NUMA, in any mix.
#include "ggml-backend-impl.h"
#include "ggml-cpu.h"
#include "ggml-cpu/traits.h"

#include <cstdlib>
#include <cstring>

namespace {

bool has(const char *part) {
    const char *parts = std::getenv("HARDWARE");
    return parts && std::strstr(parts, part);
}

void add_buffer_type(ggml_backend_buffer_type &type) {
    auto &types = ggml_backend_cpu_get_extra_buffer_types();
    if (has(type.iface.get_name(&type))) types.insert(types.begin(), &type);
}

__attribute__((constructor)) void add_hardware() {
    static ggml_backend_buffer_type amx, kleidiai;
    amx.iface.get_name = [](ggml_backend_buffer_type_t) { return "AMX"; };
    kleidiai.iface.get_name = [](ggml_backend_buffer_type_t) { return "CPU_KLEIDIAI"; };
    add_buffer_type(amx);
    add_buffer_type(kleidiai);

    static ggml_backend_device gpu;
    gpu.iface.get_name = [](ggml_backend_dev_t) { return "GPU0"; };
    gpu.iface.get_host_buffer_type = [](ggml_backend_dev_t) {
        return ggml_backend_cpu_buffer_type();
    };
    if (has("GPU")) ggml_backend_device_register(&gpu);
}

} // namespace

int ggml_cpu_has_sme() {
    return has("SME");
}

bool ggml_is_numa() {
    return has("NUMA");
}
