#include "check/trial.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POISON = 0xff }; /* NaN in every float type */

static bool fail(Trial *trial, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(trial->failure, sizeof trial->failure, format, arguments);
    va_end(arguments);
    return false;
}

/* ---- Data ---- */

static float extreme_activation(size_t row, size_t k) {
    float sign = row % 2 ? -1.0F : 1.0F;
    if (row < 2) return sign;
    /* 126.49 steps leave the most that int16's second term can hold. */
    if (row < 4) return k % 16 ? sign * (126.49F / 127) : sign;
    return k >> (row - 4) * 2 & 1 ? -1.0F : 1.0F;
}

static void draw_float_rows(Trial *trial, void *data, Random *random) {
    size_t length = trial->dense->k;
    lowgemm_type type = trial->x.type;
    for (size_t row = 0; row < trial->x.rows; row++)
        for (size_t k = 0; k < length; k++)
            store_element(type, data, row * length + k,
                          trial->extreme ? extreme_activation(row, k) : random_normal(random));
    if (trial->extreme) return;

    /* Now and then, the last row has a non-finite value or starts with tiny or zero blocks. */
    static const float oddities[] = {NAN, INFINITY, -INFINITY, 0.0F, 1e-20F, 1e-38F};
    size_t draw = random_below(random, 3 * COUNT(oddities));
    size_t last = (trial->x.rows - 1) * length;
    if (draw >= COUNT(oddities)) return;
    if (isfinite(oddities[draw]))
        for (size_t k = 0; k < 256 && k + 1 < length; k++)
            store_element(type, data, last + k, oddities[draw]);
    else
        store_element(type, data, last + random_below(random, length), oddities[draw]);
}

static void draw_quantized_rows(Trial *trial, int8_t *data, Random *random) {
    size_t length = trial->dense->k;
    random_bytes(random, data, trial->x.rows * length);
    for (size_t row = 0; row < trial->x.rows; row++) {
        trial->row_scales[row] = (float)(500 + random_below(random, 500)) * 0x1p-17F;
        trial->row_zero_points[row] = (int32_t)random_below(random, 256) - 128;
        if (!trial->extreme) continue;
        memset(data + row * length, row % 2 ? 127 : -128, length);
        if (row < 2) trial->row_zero_points[row] = row ? -128 : 127;
    }
    trial->x.row_scales = trial->row_scales;
    trial->x.row_zero_points = trial->row_zero_points;
}

/* Mostly F32, since a half-precision output hides the low bits. */
static lowgemm_type draw_type(Random *random) {
    size_t draw = random_below(random, FLOAT_TYPES + 2);
    return draw < FLOAT_TYPES ? (lowgemm_type)draw : LOWGEMM_F32;
}

static void draw_epilogue(Trial *trial, Random *random) {
    float typical = 4 * trial->dense->largest;
    trial->y = (lowgemm_output){.struct_size = sizeof trial->y, .type = draw_type(random)};
    if (random_below(random, 2)) {
        size_t count = trial->dense->n;
        float *bias = guarded_place(&trial->memory.bias, count * sizeof *bias, true);
        for (size_t n = 0; n < count; n++) bias[n] = typical * random_normal(random);
        trial->y.bias = bias;
    }
    /* Extreme sums would all be clamped, right or wrong. */
    if (!trial->extreme && !random_below(random, 3)) {
        trial->y.clamp = true;
        trial->y.min = -typical;
        trial->y.max = 1.25F * typical;
    }
}

void trial_draw(Trial *trial, const Dense *dense, lowgemm_compute compute, size_t distinct_rows,
                bool extreme, Random *random) {
    bool quantized = compute == LOWGEMM_COMPUTE_INT8_ROW && random_below(random, 2);
    lowgemm_type type = quantized ? LOWGEMM_I8 : draw_type(random);
    size_t bytes = distinct_rows * dense->k * element_bytes(type);
    void *data = guarded_place(&trial->memory.distinct, bytes, true);
    trial->dense = dense;
    trial->extreme = extreme;
    trial->x = (lowgemm_input){.struct_size = sizeof trial->x,
                               .rows = distinct_rows,
                               .data = data,
                               .type = type,
                               .compute = compute};
    if (quantized)
        draw_quantized_rows(trial, data, random);
    else
        draw_float_rows(trial, data, random);
    draw_epilogue(trial, random);
}

void trial_free(Trial *trial) {
    Guarded *regions[] = {&trial->memory.distinct,   &trial->memory.bias,
                          &trial->memory.x,          &trial->memory.y,
                          &trial->memory.row_scales, &trial->memory.row_zero_points,
                          &trial->memory.scratch};
    for (size_t i = 0; i < COUNT(regions); i++) guarded_free(regions[i]);
}

/* ---- Running ---- */

/* Without a period, so that a tile which reads another tile's rows is seen. */
static size_t distinct_row(const Trial *trial, size_t row) {
    return row < trial->x.rows ? row : random_below(&(Random){row}, trial->x.rows);
}

static void *place_poisoned(Guarded *region, size_t bytes, Random *layout) {
    return memset(guarded_place(region, bytes, random_below(layout, 4) != 0), POISON, bytes);
}

/* Lays out `rows` rows, `stride` bytes apart, that repeat the distinct ones. */
static void *repeat_rows(const Trial *trial, Guarded *region, const void *distinct, size_t bytes,
                         size_t stride, size_t rows, Random *layout) {
    char *data = place_poisoned(region, (rows - 1) * stride + bytes, layout);
    for (size_t row = 0; row < rows; row++)
        memcpy(data + row * stride, (const char *)distinct + distinct_row(trial, row) * bytes,
               bytes);
    return data;
}

static lowgemm_input lay_out_input(Trial *trial, size_t rows, Random *layout) {
    lowgemm_input x = trial->x;
    size_t size = element_bytes(x.type);
    x.rows = rows;
    x.stride = trial->dense->k + 3 * random_below(layout, 2);
    x.data = repeat_rows(trial, &trial->memory.x, x.data, trial->dense->k * size, x.stride * size,
                         rows, layout);
    if (x.type != LOWGEMM_I8) return x;
    x.row_scales = repeat_rows(trial, &trial->memory.row_scales, x.row_scales, sizeof(float),
                               sizeof(float), rows, layout);
    x.row_zero_points = repeat_rows(trial, &trial->memory.row_zero_points, x.row_zero_points,
                                    sizeof(int32_t), sizeof(int32_t), rows, layout);
    return x;
}

/* Takes the parts last to first, so that one which spills into the next is seen. */
static lowgemm_status run_stages(Trial *trial, const lowgemm_weights *weights,
                                 const lowgemm_input *x, const lowgemm_output *y, Random *layout) {
    lowgemm_stages stages = {.struct_size = sizeof stages};
    lowgemm_status status = lowgemm_plan(weights, x, 1, &stages);
    if (status) return status;
    size_t bytes = stages.scratch_bytes;
    void *scratch = place_poisoned(&trial->memory.scratch, bytes, layout);
    size_t parts = random_below(layout, 3) ? 1 : 2 + random_below(layout, 4);
    for (size_t part = parts; part-- && !status;)
        status = lowgemm_prepare(weights, x, scratch, bytes, part, parts);
    for (size_t part = parts; part-- && !status;)
        status = lowgemm_multiply(weights, scratch, bytes, y, part, parts);
    return status;
}

bool trial_run(Trial *trial, const lowgemm_weights *weights, size_t rows, Random layout,
               lowgemm_output *result) {
    lowgemm_input x = lay_out_input(trial, rows, &layout);
    size_t n = trial->dense->n;
    size_t size = element_bytes(trial->y.type);
    size_t stride = n + 5 * random_below(&layout, 2);
    unsigned char *data =
        place_poisoned(&trial->memory.y, ((rows - 1) * stride + n) * size, &layout);
    *result = trial->y;
    result->data = data;
    result->stride = stride;

    lowgemm_status status = random_below(&layout, 8)
                                ? run_stages(trial, weights, &x, result, &layout)
                                : lowgemm_matmul(weights, &x, result, 1);
    if (status) return fail(trial, "%s", lowgemm_last_error());
    for (size_t row = 0; row + 1 < rows; row++)
        for (size_t i = n * size; i < stride * size; i++)
            if (data[row * stride * size + i] != POISON)
                return fail(trial, "wrote past the end of row %zu", row);
    return true;
}

/* ---- Judging ---- */

static float value_at(const lowgemm_output *result, size_t row, size_t n) {
    float value = load_element(result->type, result->data, row * result->stride + n);
    return isnan(value) ? NAN : value;
}

float *trial_values(const Trial *trial, const lowgemm_output *result) {
    size_t count = trial->dense->n;
    float *values = allocate(trial->x.rows * count, sizeof *values);
    for (size_t i = 0; i < trial->x.rows * count; i++)
        values[i] = value_at(result, i / count, i % count);
    return values;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

bool trial_has_bits(Trial *trial, const lowgemm_output *result, size_t rows,
                    const float *expected) {
    size_t count = trial->dense->n;
    for (size_t row = 0; row < rows; row++) {
        const float *wanted = expected + distinct_row(trial, row) * count;
        for (size_t n = 0; n < count; n++)
            if (bits_of(value_at(result, row, n)) != bits_of(wanted[n]))
                return fail(trial, "Y[%zu][%zu] is %.9g, and the reference gives %.9g", row, n,
                            value_at(result, row, n), wanted[n]);
    }
    return true;
}

/* The error allowed in a sum, in units of the largest weight times the largest activation. */
static double allowed_error(const Trial *trial) {
    static const double of_one_term[MODES] = {
        [LOWGEMM_COMPUTE_INT8] = 0.5 / 127,
        [LOWGEMM_COMPUTE_INT8_ROW] = 2.0 / 255, /* a whole step: the zero point is rounded too */
        [LOWGEMM_COMPUTE_LUT] = 1.5 / 127,      /* two bit planes, worth 1 and 2 */
        [LOWGEMM_COMPUTE_INT16] = 0.5 / 127 / 127,
        [LOWGEMM_COMPUTE_FP32] = 0,
    };
    double k = (double)trial->dense->k;
    double rounding = trial->x.type == LOWGEMM_I8 ? 0 : of_one_term[trial->x.compute];
    /* Independent errors stay within five deviations; extreme data's all have one sign. */
    return (rounding + (k + 16) * 0x1p-24) * (trial->extreme ? k : 3 * sqrt(k));
}

static bool is_near(const Trial *trial, double value, double exact, double allowed) {
    static const double rounding[FLOAT_TYPES] = {0x1p-23, 0x1p-10, 0x1p-7};
    if (!isfinite(allowed)) return !isfinite(value);
    if (trial->y.type == LOWGEMM_F16 && isinf(value)) /* from 65520 up, it rounds to infinity */
        return (value < 0 ? -exact : exact) + allowed >= 65520;
    return fabs(value - exact) <= allowed + (fabs(exact) + 0x1p-14) * rounding[trial->y.type];
}

bool trial_is_near_exact(Trial *trial, const float *values) {
    const Dense *dense = trial->dense;
    const lowgemm_output *y = &trial->y;
    double *products = allocate(dense->n, sizeof *products);
    bool all_near = true;
    for (size_t row = 0; row < trial->x.rows && all_near; row++) {
        double largest = exact_row(dense, &trial->x, row, products);
        double allowed = allowed_error(trial) * largest * dense->largest;
        for (size_t n = 0; n < dense->n && all_near; n++) {
            double exact = products[n] + (y->bias ? y->bias[n] : 0);
            if (y->clamp) exact = fmin(fmax(exact, y->min), y->max);
            double value = values[row * dense->n + n];
            all_near = is_near(trial, value, exact, allowed) ||
                       fail(trial, "Y[%zu][%zu] is %.9g, and float64 gives %.9g, give or take %.3g",
                            row, n, value, exact, allowed);
        }
    }
    free(products);
    return all_near;
}
