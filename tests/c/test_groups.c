/* Integers in groups, in any layout, against their definition. */
#include "cases.h"

static lowgemm_strided made_up(size_t rows, size_t columns, size_t bits) {
    const size_t gap = random_below(&seeded, 3), layout = random_below(&seeded, 5);
    lowgemm_strided m = {.n_stride = columns + gap, .k_stride = 1};
    if (layout == 0) m = (lowgemm_strided){.n_stride = 1, .k_stride = rows + gap};
    if (layout == 1) m = (lowgemm_strided){.n_stride = gap, .k_stride = gap / 2};
    m.bytes = (((rows - 1) * m.n_stride + (columns - 1) * m.k_stride + 1) * bits + 7) / 8;
    uint8_t *data = buffer(m.bytes);
    for (size_t i = 0; i < m.bytes; i++) data[i] = (uint8_t)random_below(&seeded, 256);
    for (size_t i = 0; bits == 32 && i < m.bytes / 4; i++)
        ((float *)(void *)data)[i] = (float)random_below(&seeded, 200) / 16 - 6;
    m.data = data;
    return m;
}

static float number_at(const lowgemm_groups *g, const lowgemm_strided *m, size_t bits, size_t i,
                       size_t j) {
    const size_t index = i * m->n_stride + j * m->k_stride;
    if (bits == 32) return ((const float *)m->data)[index];
    const int field =
        ((const uint8_t *)m->data)[index * bits / 8] >> index * bits % 8 & ((1 << bits) - 1);
    return (float)(g->is_signed && field >> (bits - 1) ? field - (1 << bits) : field);
}

static lowgemm_status pack(const lowgemm_groups *groups, lowgemm_weights **weights) {
    const lowgemm_source source = {.struct_size = sizeof source, .groups = groups};
    return lowgemm_pack_on(&source, &(lowgemm_executor){.struct_size = sizeof(lowgemm_executor)},
                           weights);
}

TEST(any_layout_gives_the_weights_that_it_defines) {
    static const size_t blocks[] = {16, 32, 64, 256};
    for (size_t round = 0; round < 300; round++) {
        const size_t kept = mark();
        lowgemm_groups g = {.struct_size = sizeof g,
                            .n = 1 + random_below(&seeded, 40),
                            .k = 1 + random_below(&seeded, 700),
                            .bits = (size_t)2 << random_below(&seeded, 3),
                            .block_size = blocks[random_below(&seeded, COUNT(blocks))],
                            .is_signed = random_below(&seeded, 2)};
        g.group_size = g.block_size * random_below(&seeded, 4);
        const size_t size = g.group_size ? g.group_size : g.k, groups = (g.k + size - 1) / size;
        const size_t zero_bits = g.is_signed || random_below(&seeded, 2) ? g.bits : 32;
        g.codes = made_up(g.n, g.k, g.bits);
        g.scales = made_up(g.n, groups, 32);
        if (random_below(&seeded, 3)) g.zero_points = made_up(g.n, groups, zero_bits);
        g.zero_point_type = zero_bits == 32 ? LOWGEMM_F32 : LOWGEMM_PACKED;
        note("round %zu", round);
        lowgemm_weights *weights = NULL;
        assert_ok(pack(&g, &weights));
        const Case c = case_with(weights);
        float *values = floats(g.n * g.k, 0), *x = floats(g.k, 1);
        assert_ok(lowgemm_dequantize(weights, values, g.n * g.k * sizeof *values));
        const lowgemm_input ones = input_of(&c, 1, x);
        const float *sums = product(&c, &ones, 1);
        for (size_t i = 0; i < g.n; i++) {
            double sum = 0, reach = 0;
            for (size_t j = 0; j < g.k; j++) {
                const float middle = g.is_signed ? 0 : (float)(1 << (g.bits - 1));
                const float zero = g.zero_points.data
                                       ? number_at(&g, &g.zero_points, zero_bits, i, j / size)
                                       : middle;
                const float value = (number_at(&g, &g.codes, g.bits, i, j) - zero) *
                                    number_at(&g, &g.scales, 32, i, j / size);
                assert_true(values[i * g.k + j] == value);
                sum += value, reach += fabsf(value);
            }
            assert_true(fabs(sums[i] - sum) <= 1e-5 * reach + 1e-2);
        }
        release(kept);
    }
}

#define assert_spoiled(change, status, words)                                                      \
    do {                                                                                           \
        lowgemm_groups g = sound;                                                                  \
        change;                                                                                    \
        assert_refused(pack(&g, &weights), status, words);                                         \
    } while (0)

TEST(what_does_not_fit_is_refused) {
    const lowgemm_groups sound = {.struct_size = sizeof sound,
                                  .n = 3,
                                  .k = 64,
                                  .group_size = 32,
                                  .codes = {buffer(96), 96, 64, 1},
                                  .scales = {floats(6, 1), 24, 2, 1}};
    lowgemm_weights *weights = NULL;
    assert_spoiled(g.codes.bytes--, LOWGEMM_INVALID, "codes.bytes: expected at least 96");
    assert_spoiled(g.scales.n_stride++, LOWGEMM_INVALID, "scales.bytes");
    assert_spoiled(g.codes.k_stride = SIZE_MAX / 63 + 1, LOWGEMM_INVALID, "overflow");
    assert_spoiled(g.zero_points.bytes = 99, LOWGEMM_INVALID, "zero_points");
    assert_spoiled((g.zero_points = g.scales, g.is_signed = true), LOWGEMM_INVALID, "PACKED");
    assert_spoiled(g.bits = 3, LOWGEMM_UNSUPPORTED, "bits");
    assert_spoiled(g.block_size = 48, LOWGEMM_UNSUPPORTED, "block_size");
    assert_spoiled(g.group_size = 16, LOWGEMM_UNSUPPORTED, "group_size");
    assert_null(weights);
    assert_ok(pack(&sound, &weights));
    keep(weights);
}

TEST(halves_widen_exactly) {
    const uint16_t halves[] = {0x3c00, 0x8001};
    float values[2];
    assert_ok(lowgemm_to_floats(LOWGEMM_F16, halves, 2, values));
    assert_true(values[0] == 1 && values[1] == -0x1p-24f);
    assert_ok(lowgemm_to_floats(LOWGEMM_BF16, halves, 1, values));
    assert_true(values[0] == 0x1p-7f);
    assert_invalid(lowgemm_to_floats(LOWGEMM_I8, halves, 1, values), "type");
}
