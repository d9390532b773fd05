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

// It asks for F16 weights as AMX does, but could not hold them.
class Unwilling final : public ggml::cpu::extra_buffer_type {
    bool supports_op(ggml_backend_dev_t, const ggml_tensor *op) override {
        return op->op == GGML_OP_MUL_MAT && op->src[0]->type == GGML_TYPE_F16;
    }
    ggml::cpu::tensor_traits *get_tensor_traits(const ggml_tensor *) override { return nullptr; }
};

void add_buffer_type(ggml_backend_buffer_type &type) {
    static Unwilling unwilling;
    type.context = &unwilling;
    auto &types = ggml_backend_cpu_get_extra_buffer_types();
    if (has(type.iface.get_name(&type))) types.insert(types.begin(), &type);
}

// A second CPU, but for its name, its kind and its pinned memory.
void add_gpu() {
    static ggml_backend_device gpu = *ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
    gpu.iface.get_name = [](ggml_backend_dev_t) { return "GPU0"; };
    gpu.iface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    gpu.iface.init_backend = [](ggml_backend_dev_t, const char *options) {
        return ggml_backend_dev_init(ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0), options);
    };
    gpu.iface.get_host_buffer_type = [](ggml_backend_dev_t) {
        return ggml_backend_cpu_buffer_type();
    };
    ggml_backend_device_register(&gpu);
}

__attribute__((constructor)) void add_hardware() {
    static ggml_backend_buffer_type amx, kleidiai;
    amx.iface.get_name = [](ggml_backend_buffer_type_t) { return "AMX"; };
    kleidiai.iface.get_name = [](ggml_backend_buffer_type_t) { return "CPU_KLEIDIAI"; };
    add_buffer_type(amx);
    add_buffer_type(kleidiai);
    if (has("GPU")) add_gpu();
}

} // namespace

int ggml_cpu_has_sme() {
    return has("SME");
}

bool ggml_is_numa() {
    return has("NUMA");
}
