#include "host/types.h"

#include <math.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "os/messages.h"

enum { MOST_TYPES = 1024, SAMPLE = 256 };
enum { UNTRIED, TAKEN, LEFT };

static bool has_name(const char *name) {
    for (size_t i = 0; name && lowgemm_ggml_type(i); i++)
        if (is_same_name(lowgemm_ggml_type(i), name)) return true;
    return false;
}

/* Forks have given one name to different blocks, so both sides decode the same bytes. */
static bool is_read_alike(int type) {
    const ggml_type_traits *traits = ggml.get_type_traits(type);
    if (traits->name != ggml.type_name(type) || traits->block_size != ggml.blck_size(type) ||
        traits->block_bytes != ggml.type_size(type) || !traits->to_float ||
        SAMPLE % traits->block_size)
        return false;
    alignas(64) uint8_t blocks[2 * SAMPLE];
    const size_t bytes = ggml.row_size(type, SAMPLE);
    if (bytes > sizeof blocks) return false;
    uint32_t state = 1;
    for (size_t i = 0; i < bytes; i++) {
        state = state * 1664525 + 1013904223;
        blocks[i] = state >> 24 & 0xbf; /* without that bit, no scale is infinite */
    }
    float ours[SAMPLE], theirs[SAMPLE], largest = 0;
    lowgemm_weights *weights = NULL;
    bool alike =
        lowgemm_from_ggml(traits->name, blocks, bytes, 1, SAMPLE, &weights) == LOWGEMM_OK &&
        lowgemm_dequantize(weights, ours, sizeof ours) == LOWGEMM_OK;
    lowgemm_free(weights);
    if (!alike) return false;
    traits->to_float(blocks, theirs, SAMPLE);
    for (size_t i = 0; i < SAMPLE; i++) largest = fmaxf(largest, fabsf(ours[i]));
    for (size_t i = 0; i < SAMPLE; i++) /* the host's compiler may fuse a product and a sum */
        if (!(fabsf(ours[i] - theirs[i]) <= 1e-6F * largest)) return false;
    return true;
}

bool is_weight_type(int type) {
    static atomic_char verdicts[MOST_TYPES];
    if (type < 0 || type >= MOST_TYPES) return false;
    if (verdicts[type] == UNTRIED) {
        const bool named = has_name(ggml.type_name(type)), alike = named && is_read_alike(type);
        if (named && !alike)
            say("leaving %s to the host, which reads that type otherwise", ggml.type_name(type));
        verdicts[type] = alike ? TAKEN : LEFT;
    }
    return verdicts[type] == TAKEN;
}

bool is_float_type(int type, lowgemm_type *ours) {
    if (type != host.type.f32 && type != host.type.f16 && type != host.type.bf16) return false;
    *ours = type == host.type.f32   ? LOWGEMM_F32
            : type == host.type.f16 ? LOWGEMM_F16
                                    : LOWGEMM_BF16;
    return true;
}

/* Other kinds of fp8 have another bias, or an infinity. */
static bool is_ocp_fp8(int type) {
    const ggml_type_traits *traits = ggml.get_type_traits(type);
    const uint8_t bytes[] = {0x01, 0xfe};
    float values[sizeof bytes];
    if (ggml.blck_size(type) != 1 || ggml.type_size(type) != 1 || !traits->to_float) return false;
    traits->to_float(bytes, values, sizeof bytes);
    return values[0] == 0x1p-9F && values[1] == -448;
}

bool is_cache_type(int type, lowgemm_type *ours) {
    static const struct {
        const char *name;
        lowgemm_type type;
    } OTHERS[] = {{"q8_0", LOWGEMM_Q8_0},      {"q4_0", LOWGEMM_Q4_0}, {"q4_1", LOWGEMM_Q4_1},
                  {"q5_0", LOWGEMM_Q5_0},      {"q5_1", LOWGEMM_Q5_1}, {"iq4_nl", LOWGEMM_IQ4_NL},
                  {"f8_e4m3", LOWGEMM_F8_E4M3}};
    if (is_float_type(type, ours)) return true;
    const char *name = ggml.type_name(type);
    for (size_t i = 0; name && i < COUNT(OTHERS); i++) {
        if (!is_same_name(OTHERS[i].name, name)) continue;
        *ours = OTHERS[i].type;
        return *ours == LOWGEMM_F8_E4M3 ? is_ocp_fp8(type) : is_weight_type(type);
    }
    return false;
}

lowgemm_tensor as_our_tensor(const ggml_tensor *tensor) {
    const int64_t *ne = tensor->ne;
    const size_t *nb = tensor->nb;
    lowgemm_tensor ours = {
        tensor->data, {ne[3], ne[2], ne[1], ne[0]}, {nb[3], nb[2], nb[1]}, LOWGEMM_F32};
    is_cache_type(tensor->type, &ours.type);
    return ours;
}
