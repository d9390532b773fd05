// FLASH_ATTN_EXT on the host's threads and work buffer. Its tensors stay in the host's buffers.
#include "adapter.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>

namespace {

// The node's sources and parameters. The precision and the most keys are only hints.
enum { Q, K, V, MASK, SINKS, CELLS, KNOWN_SOURCES };
enum { SCALE, MAX_BIAS, SOFTCAP, PRECISION, MOST_KEYS, KNOWN_PARAMETERS };

std::optional<lowgemm_type> type_of(const ggml_tensor &tensor) {
    switch (tensor.type) {
    case GGML_TYPE_F32: return LOWGEMM_F32;
    case GGML_TYPE_F16: return LOWGEMM_F16;
    case GGML_TYPE_BF16: return LOWGEMM_BF16;
    case GGML_TYPE_Q8_0: return LOWGEMM_Q8_0;
    case GGML_TYPE_Q4_0: return LOWGEMM_Q4_0;
    default: return std::nullopt;
    }
}

// To lowgemm a stride of 0 means dense, and to ggml it repeats a row.
bool has_plain_rows(const ggml_tensor &tensor) {
    for (int axis = 1; axis < GGML_MAX_DIMS; axis++)
        if (tensor.ne[axis] > 1 && tensor.nb[axis] == 0) return false;
    return tensor.nb[0] == ggml_type_size(tensor.type);
}

lowgemm_tensor describe(const ggml_tensor &tensor) {
    lowgemm_tensor ours = {tensor.data, {}, {}, type_of(tensor).value_or(LOWGEMM_F32)};
    std::reverse_copy(tensor.ne, tensor.ne + GGML_MAX_DIMS, ours.shape);
    std::reverse_copy(tensor.nb + 1, tensor.nb + GGML_MAX_DIMS, ours.byte_strides);
    return ours;
}

// Without the slopes.
lowgemm_attention describe_node(const ggml_tensor *op) {
    lowgemm_attention a = {};
    a.struct_size = sizeof a;
    a.q = describe(*op->src[Q]);
    a.k = describe(*op->src[K]);
    a.v = describe(*op->src[V]);
    a.out = op->data; // the host keeps a query's heads together
    a.out_byte_strides[0] = op->nb[3];
    a.out_byte_strides[1] = op->nb[1];
    a.out_byte_strides[2] = op->nb[2];
    a.scale = ggml_get_op_params_f32(op, SCALE);
    a.softcap = std::fabs(ggml_get_op_params_f32(op, SOFTCAP));
    if (op->src[SINKS]) a.sinks = static_cast<const float *>(op->src[SINKS]->data);
    if (op->src[CELLS]) {
        a.cells = static_cast<const int32_t *>(op->src[CELLS]->data);
        a.listed_keys = op->src[CELLS]->ne[0];
    }
    if (op->src[MASK]) { // it may be padded
        a.mask = describe(*op->src[MASK]);
        a.mask.shape[2] = std::min(a.mask.shape[2], a.q.shape[2]);
        a.mask.shape[3] = std::min(a.mask.shape[3], op->src[CELLS] ? a.listed_keys : a.k.shape[2]);
    }
    return a;
}

bool is_list_of(const ggml_tensor *list, ggml_type type, int64_t count) {
    return list->type == type && ggml_is_contiguous(list) && ggml_nelements(list) == count;
}

// Null if we run it.
const char *reason_to_decline(const ggml_tensor *op) {
    const auto is_set = [](auto value) { return static_cast<bool>(value); };
    if (std::any_of(op->src + KNOWN_SOURCES, std::end(op->src), is_set) ||
        std::any_of(op->op_params + KNOWN_PARAMETERS, std::end(op->op_params), is_set))
        return "it has an option that this plug-in does not know";
    for (const ggml_tensor *source : {op->src[Q], op->src[K], op->src[V], op->src[MASK]}) {
        if (source && !type_of(*source))
            return "its cache is none of f32, f16, bf16, q8_0 and q4_0";
        if (source && !has_plain_rows(*source)) return "its rows are not contiguous and distinct";
    }
    const ggml_tensor *q = op->src[Q], *sinks = op->src[SINKS], *cells = op->src[CELLS];
    if (op->type != GGML_TYPE_F32 || !has_plain_rows(*op) ||
        (sinks && !is_list_of(sinks, GGML_TYPE_F32, q->ne[2])) ||
        (cells && (!cells->ne[0] || !is_list_of(cells, GGML_TYPE_I32, cells->ne[0] * q->ne[3]))))
        return "its result, sinks or list of cells have another form";
    const lowgemm_attention attention = describe_node(op);
    if (attention.scale == 0) return "its scale is 0";
    size_t bytes = 0;
    return lowgemm_attention_bytes(&attention, 1, &bytes) == LOWGEMM_OK ? nullptr
                                                                        : lowgemm_last_error();
}

// A geometric series for the largest power of two of the heads, and the halfway steps for the rest.
void fill_slopes(float *slopes, int64_t heads, float max_bias) {
    const auto series = static_cast<int64_t>(std::exp2(std::floor(std::log2(heads))));
    for (int64_t head = 0; head < heads; head++) {
        const double step = head < series ? head + 1.0 : head - series + 0.5;
        slopes[head] = static_cast<float>(std::exp2(-max_bias * step / series));
    }
}

// The work buffer holds whether the job is ready, the slopes, and then lowgemm's scratch.
size_t header_bytes(const ggml_tensor *op) {
    return (1 + op->src[Q]->ne[2]) * sizeof(float);
}

bool prepare(const ggml_tensor *op, int threads, float *slopes, void *scratch, size_t bytes) {
    lowgemm_attention attention = describe_node(op);
    const float max_bias = ggml_get_op_params_f32(op, MAX_BIAS);
    if (max_bias > 0 && op->src[MASK]) {
        fill_slopes(slopes, op->src[Q]->ne[2], max_bias);
        attention.slopes = slopes;
    }
    if (lowgemm_attention_prepare(&attention, threads, scratch, bytes) == LOWGEMM_OK) return true;
    GGML_LOG_ERROR("lowgemm: attention gives NaN: %s\n", lowgemm_last_error());
    for (int64_t i3 = 0; i3 < op->ne[3]; i3++)
        for (int64_t i2 = 0; i2 < op->ne[2]; i2++)
            for (int64_t i1 = 0; i1 < op->ne[1]; i1++)
                std::fill_n(reinterpret_cast<float *>(address(op, 0, i1, i2, i3)), op->ne[0], NAN);
    return false;
}

class Attention final : public ggml::cpu::tensor_traits {
  public:
    bool work_size(int threads, const ggml_tensor *op, size_t &size) override {
        static std::atomic<bool> said = false;
        const char *tier = nullptr;
        if (!said.exchange(true) && lowgemm_isa(&tier) == LOWGEMM_OK)
            GGML_LOG_INFO("lowgemm: %s kernels run attention\n", tier);
        const lowgemm_attention attention = describe_node(op);
        expect(lowgemm_attention_bytes(&attention, threads, &size));
        size += header_bytes(op);
        return true;
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *op) override {
        auto *ready = static_cast<bool *>(params->wdata);
        float *slopes = static_cast<float *>(params->wdata) + 1;
        char *scratch = static_cast<char *>(params->wdata) + header_bytes(op);
        const size_t bytes = params->wsize - header_bytes(op);
        if (params->ith == 0) *ready = prepare(op, params->nth, slopes, scratch, bytes);
        host().barrier(params->threadpool);
        if (*ready) expect(lowgemm_attention_run(scratch, bytes));
        return true;
    }
};

} // namespace

ggml::cpu::tensor_traits *attention_for(const ggml_tensor *op) {
    if (op->op != GGML_OP_FLASH_ATTN_EXT) return nullptr;
    static auto *const attention = new Attention;
    const char *reason = reason_to_decline(op);
    if (!reason) return attention;
    static std::atomic<bool> said = false;
    if (!said.exchange(true)) GGML_LOG_WARN("lowgemm: leaving attention to the host: %s\n", reason);
    return nullptr;
}
