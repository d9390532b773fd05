#include "cases.h"

const Format *format_named(const char *name) {
    for (size_t i = 0; format_at(i); i++)
        if (strcmp(format_at(i)->name, name) == 0) return format_at(i);
    fail_at(__FILE__, __LINE__, "no format is named %s", name);
}

lowgemm_info info_of(const lowgemm_weights *weights) {
    lowgemm_info info = {.struct_size = sizeof info};
    assert_ok(lowgemm_describe(weights, &info));
    return info;
}

Case case_with(lowgemm_weights *weights) {
    lowgemm_info info = info_of(weights);
    return (Case){.weights = keep(weights), .n = info.n, .k = info.k};
}

Case case_of(const Format *format, size_t n, size_t k, Fill fill) {
    static Source source;
    k = (k + format->k_multiple - 1) / format->k_multiple * format->k_multiple;
    note("%s N=%zu K=%zu", format->name, n, k);
    source_make(&source, format, n, k, fill, &seeded);
    lowgemm_weights *weights = NULL;
    assert_ok(source_pack(&source, &weights));
    Case c = case_with(weights);
    c.source = &source;
    return c;
}

/* As documented, and not as the library answers: a mode that goes missing must fail. */
static bool lut_serves(const Case *c) {
    lowgemm_info info = info_of(c->weights);
    const char *name = c->source ? c->source->format->name : "";
    bool sub_scales = strcmp(name, "Q2_K") == 0 || strncmp(name, "IQ2", 3) == 0;
    return info.bits == 2 && info.block_size >= 32 && !sub_scales;
}

void in_each_mode(Case c, void (*check)(const Case *)) {
    size_t start = mark();
    for (size_t mode = 0; mode < MODES; mode++) {
        c.compute = (lowgemm_compute)mode;
        note("%s (%s) %s N=%zu K=%zu", c.source ? c.source->format->name : "own weights",
             lowgemm_class_of(c.weights), mode_name(mode), c.n, c.k);
        if (c.compute != LOWGEMM_COMPUTE_LUT || lut_serves(&c)) {
            check(&c);
        } else {
            lowgemm_input x = random_input(&c, 1);
            lowgemm_output y = new_output(&c, 1);
            assert_refused(lowgemm_matmul(c.weights, &x, &y, 1), LOWGEMM_UNSUPPORTED, "lut");
            assert_untouched(y.data, c.n * sizeof(float));
        }
        release(start);
    }
}

const Format *typical_format(size_t index) {
    static const char *const names[] = {"nbits2-16",        "nbits2-32-zp-f16", "nbits2-128-zpf32",
                                        "nbits4-16-zp",     "nbits4-32-bf16",   "nbits4-64-zp-gidx",
                                        "nbits8-16-zpbf16", "nbits8-32-zp",     "nbits8-256-f16",
                                        "qb4w-96-u-bf16",   "qc4w-u",           "qc8w"};
    if (index < COUNT(names)) return format_named(names[index]);
    const char *ggml_type = lowgemm_ggml_type(index - COUNT(names));
    return ggml_type ? format_named(ggml_type) : NULL;
}

void for_each_case(size_t n, size_t k, Fill fill, void (*check)(const Case *)) {
    size_t start = mark();
    for (size_t i = 0; typical_format(i); i++) {
        if (is_left_to_the_plain_build()) continue;
        in_each_mode(case_of(typical_format(i), n, k, fill), check);
        release(start);
    }
}

lowgemm_input input_of(const Case *c, size_t rows, const float *data) {
    return (lowgemm_input){
        .struct_size = sizeof(lowgemm_input), .rows = rows, .data = data, .compute = c->compute};
}

lowgemm_input random_input(const Case *c, size_t rows) {
    float *data = buffer(rows * c->k * sizeof *data);
    for (size_t i = 0; i < rows * c->k; i++)
        data[i] = (float)random_below(&seeded, 1 << 24) * 0x1p-23F - 1;
    return input_of(c, rows, data);
}

lowgemm_output new_output(const Case *c, size_t rows) {
    return (lowgemm_output){.struct_size = sizeof(lowgemm_output),
                            .data = buffer(rows * c->n * sizeof(float))};
}

lowgemm_stages plan_of(const Case *c, const lowgemm_input *x, size_t threads) {
    lowgemm_stages stages = {.struct_size = sizeof stages};
    assert_ok(lowgemm_plan(c->weights, x, threads, &stages));
    return stages;
}

float *product(const Case *c, const lowgemm_input *x, size_t threads) {
    lowgemm_output y = new_output(c, x->rows);
    assert_ok(lowgemm_matmul(c->weights, x, &y, threads));
    return y.data;
}

void run_stages(const Case *c, const lowgemm_input *x, const lowgemm_output *y, size_t parts) {
    size_t bytes = plan_of(c, x, 1).scratch_bytes;
    void *scratch = buffer(bytes);
    for (size_t part = 0; part < parts; part++)
        assert_ok(lowgemm_prepare(c->weights, x, scratch, bytes, part, parts));
    for (size_t part = 0; part < parts; part++)
        assert_ok(lowgemm_multiply(c->weights, scratch, bytes, y, part, parts));
}
