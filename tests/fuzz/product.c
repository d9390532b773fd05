/* The input picks a format, a shape and a product, overwrites parts of the weights and activations
 * with any bytes, and may spoil one argument.
 *
 * A refusal must leave the output alone. A result must have the scalar reference's bits on every
 * tier, in one call and in stages, and lie within the derived bound of float64. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bound.h"
#include "fuzz.h"

enum { MOST_ROWS = 40, MOST_WORK = 1 << 17 };

/* ---- Weights ---- */

static Source source;
static Format format;

/* The byte lengths never claim more than is there, so any outcome but a crash is fair. */
static void spoil_source(void) {
    size_t *sizes[] = {&source.n, &source.k, &format.bits, &format.block_size};
    Tensor *tensors[] = {&source.codes, &source.scales, &source.zero_points, &source.g_idx};
    size_t which = draw(4);
    switch (draw(4)) {
    case 0: *sizes[which] = spoiled(*sizes[which]); break;
    case 1: tensors[which]->bytes -= draw(1 << 16) % (tensors[which]->bytes + 1); break;
    case 2: tensors[which]->data = NULL; break;
    default:
        *(which % 2 ? &format.scale_type : &format.zero_point_type) = (lowgemm_type)draw(8);
        ((unsigned char *)format.name)[draw(6)] ^= (unsigned char)draw(256);
    }
}

/* Fills the source's tensors with the export of a quantized float matrix. */
static bool quantize_into_source(void) {
    lowgemm_matrix matrix = {.struct_size = sizeof matrix,
                             .n = source.n,
                             .k = source.k,
                             .bits = format.bits,
                             .block_size = format.block_size,
                             .stride = source.k + draw(3),
                             .type = (lowgemm_type)draw(FLOAT_TYPES),
                             .asymmetric = format.zero_points};
    size_t count = (matrix.n - 1) * matrix.stride + matrix.k;
    matrix.data_bytes = count * element_bytes(matrix.type);
    void *data = poisoned(matrix.data_bytes);
    float size = ldexpf(1, (int)draw(256) - 128);
    for (size_t i = 0; i < count; i++)
        store_element(matrix.type, data, i, size * random_normal(&seeded));
    overwrite(data, matrix.data_bytes);
    matrix.data = data;
    if (rarely()) matrix.stride = spoiled(matrix.stride);

    lowgemm_weights *weights = NULL;
    if (lowgemm_quantize(&matrix, &weights)) return false;
    Dense dense = dense_from(weights);
    for (size_t i = 0; i < dense.n * dense.k; i++) check(isfinite(dense.values[i]));
    free(dense.values);
    format.scale_type = LOWGEMM_F32;
    format.zero_point_type = LOWGEMM_PACKED;
    source_make(&source, &format, source.n, source.k, FILL_RANDOM, &seeded);
    check(!lowgemm_to_nbits(weights, source.codes.data, source.codes.bytes, source.scales.data,
                            source.scales.bytes, source.zero_points.data,
                            source.zero_points.bytes));
    lowgemm_free(weights);
    return true;
}

static bool draw_source(void) {
    format = *draw_format();
    size_t n = 1 + (rarely() ? draw(256) : draw(20));
    size_t k = 1 + draw(1 << 16) % (rarely() ? 3000 : 300) % (MOST_WORK / n);
    k = (k + format.k_multiple - 1) / format.k_multiple * format.k_multiple;
    source_make(&source, &format, n, k, (Fill)draw(FILL_EXTREME + 1), &seeded);
    if (format.family == FAMILY_NBITS && draw(4) == 3) return quantize_into_source();
    overwrite(source.codes.data, source.codes.bytes);
    overwrite(source.scales.data, source.scales.bytes);
    overwrite(source.zero_points.data, source.zero_points.bytes);
    if (rarely()) overwrite(source.g_idx.data, source.g_idx.bytes);
    return true;
}

static lowgemm_weights *pack_for(const Tier *tier) {
    lowgemm_weights *weights = NULL;
    lowgemm_force_tier(tier);
    lowgemm_status status = source_pack(&source, &weights);
    lowgemm_force_tier(NULL);
    check((status == LOWGEMM_OK) == (weights != NULL));
    return weights;
}

static void check_export(const lowgemm_weights *weights, const Dense *dense) {
    lowgemm_nbits tensors = {.struct_size = sizeof tensors};
    if (lowgemm_nbits_layout(weights, &tensors)) return;
    void *codes = poisoned(tensors.codes_bytes);
    void *scales = poisoned(tensors.scales_bytes);
    void *zero_points = tensors.zero_points_bytes ? poisoned(tensors.zero_points_bytes) : NULL;
    check(!lowgemm_to_nbits(weights, codes, tensors.codes_bytes, scales, tensors.scales_bytes,
                            zero_points, tensors.zero_points_bytes));
    tensors.codes = codes;
    tensors.scales = scales;
    tensors.zero_points = zero_points;
    lowgemm_weights *again = NULL;
    check(!lowgemm_from_nbits(&tensors, &again));
    Dense copy = dense_from(again);
    for (size_t i = 0; i < dense->n * dense->k; i++)
        check(same_number(copy.values[i], dense->values[i]));
    free(copy.values);
    lowgemm_free(again);
}

/* ---- Products ---- */

typedef struct {
    size_t n, k;
    lowgemm_input x;
    lowgemm_output y; /* without its data */
    size_t y_bytes, threads, parts, scratch_offset;
    bool row_lists;
} Product;

static void draw_input(Product *p) {
    lowgemm_input *x = &p->x;
    size_t most = 1 + MOST_WORK / (p->n + 15) / p->k;
    *x = (lowgemm_input){.struct_size = sizeof *x,
                         .rows = (1 + draw(MOST_ROWS)) % (most + 1),
                         .stride = p->k + draw(4),
                         .type = (lowgemm_type)draw(FLOAT_TYPES),
                         .compute = (lowgemm_compute)draw(MODES)};
    if (x->compute == LOWGEMM_COMPUTE_INT8_ROW && draw(2)) {
        float *scales = poisoned(x->rows * sizeof *scales);
        int32_t *zero_points = poisoned(x->rows * sizeof *zero_points);
        for (size_t row = 0; row < x->rows; row++) {
            scales[row] = random_normal(&seeded);
            zero_points[row] = (int32_t)random_below(&seeded, 256) - 128;
        }
        overwrite(scales, x->rows * sizeof *scales);
        if (rarely()) overwrite(zero_points, x->rows * sizeof *zero_points);
        x->type = LOWGEMM_I8;
        x->row_scales = scales;
        x->row_zero_points = zero_points;
    }
    size_t count = x->rows ? (x->rows - 1) * x->stride + p->k : 0;
    void *data = poisoned(count * element_bytes(x->type));
    float size = x->type == LOWGEMM_I8 ? 50 : rarely() ? ldexpf(1, (int)draw(256) - 128) : 1;
    for (size_t i = 0; i < count; i++)
        store_element(x->type, data, i, size * random_normal(&seeded));
    overwrite(data, count * element_bytes(x->type));
    x->data = data;
}

static void draw_output(Product *p) {
    lowgemm_output *y = &p->y;
    *y = (lowgemm_output){.struct_size = sizeof *y,
                          .stride = p->n + draw(4),
                          .type = (lowgemm_type)draw(FLOAT_TYPES)};
    p->y_bytes = p->x.rows ? ((p->x.rows - 1) * y->stride + p->n) * element_bytes(y->type) : 0;
    if (draw(2)) {
        float *bias = poisoned(p->n * sizeof *bias);
        for (size_t n = 0; n < p->n; n++) bias[n] = random_normal(&seeded) / 16;
        overwrite(bias, p->n * sizeof *bias);
        y->bias = bias;
    }
    if (draw(4) == 3) {
        float bounds[2] = {-0.01F, 0.02F};
        overwrite(bounds, sizeof bounds);
        y->clamp = true;
        y->min = bounds[0];
        y->max = bounds[1];
    }
}

/* Only in ways that must be refused, since the library cannot know the size of X or Y. */
static void spoil_product(Product *p) {
    size_t huge = ((size_t)1 << 62) + draw(256);
    switch (draw(9)) {
    case 0: p->x.struct_size = draw(offsetof(lowgemm_input, stride)); break;
    case 1: p->y.struct_size = draw(offsetof(lowgemm_output, stride)); break;
    case 2: p->x.rows = (size_t)1 << (31 + draw(33)); break;
    case 3: p->x.stride = p->k > 1 && draw(2) ? p->k - 1 : 2 * huge; break;
    case 4: p->y.stride = p->n > 1 && draw(2) ? p->n - 1 : huge; break;
    case 5: p->x.type = (lowgemm_type)(LOWGEMM_PACKED + draw(256)); break;
    case 6: p->y.type = (lowgemm_type)(LOWGEMM_I8 + draw(256)); break;
    case 7: p->x.compute = (lowgemm_compute)(MODES + draw(256)); break;
    default: p->y.min = NAN;
    }
    p->row_lists = false;
}

static void **row_list(const void *data, size_t rows, size_t stride, lowgemm_type type) {
    void **list = poisoned(rows * sizeof(void *));
    for (size_t row = 0; row < rows; row++)
        list[row] = (char *)data + row * stride * element_bytes(type);
    return list;
}

static lowgemm_status run_stages(const lowgemm_weights *weights, const Product *p,
                                 lowgemm_output y) {
    lowgemm_input x = p->x;
    lowgemm_stages stages = {.struct_size = sizeof stages};
    lowgemm_status status = lowgemm_plan(weights, &x, p->threads, &stages);
    if (status) return status;
    if (p->row_lists) {
        x.row_list = (const void **)row_list(x.data, x.rows, x.stride, x.type);
        y.row_list = row_list(y.data, x.rows, y.stride, y.type);
        x.data = y.data = NULL;
        x.stride = y.stride = 0;
    }
    size_t bytes = stages.scratch_bytes;
    char *scratch = (char *)poisoned(p->scratch_offset + bytes) + p->scratch_offset;
    size_t parts = p->parts ? p->parts : stages.prepare_parts;
    for (size_t part = parts; part-- && !status;)
        status = lowgemm_prepare(weights, &x, scratch, bytes, part, parts);
    parts = p->parts ? p->parts : stages.multiply_parts;
    for (size_t part = parts; part-- && !status;)
        status = lowgemm_multiply(weights, scratch, bytes, &y, part, parts);
    return status;
}

/* Returns Y, or NULL if the product was refused. */
static const void *run(const lowgemm_weights *weights, const Product *p, bool staged) {
    lowgemm_output y = p->y;
    y.data = poisoned(p->y_bytes);
    if (!(staged ? run_stages(weights, p, y) : lowgemm_matmul(weights, &p->x, &y, p->threads)))
        return y.data;
    check(is_untouched(y.data, p->y_bytes) && *lowgemm_last_error());
    return NULL;
}

/* The gaps between the rows are compared too: they must still be NaN. */
static void check_same(const Product *p, const void *y, const void *reference) {
    check(!y == !reference);
    for (size_t i = 0; y && i < p->y_bytes / element_bytes(p->y.type); i++)
        check(same_number(load_element(p->y.type, y, i), load_element(p->y.type, reference, i)));
}

static void check_near(const Product *p, double value, double exact, double bound) {
    static const double precision[FLOAT_TYPES] = {0x1p-23, 0x1p-10, 0x1p-7};
    static const double smallest[FLOAT_TYPES] = {0x1p-149, 0x1p-24, 0x1p-133};
    static const double largest[FLOAT_TYPES] = {3e38, 65504, 3e38};
    if (!(fabs(exact) + bound < 3e38)) return;
    bound += fabs(exact) * 0x1p-23;
    if (p->y.clamp) exact = fmin(fmax(exact, p->y.min), p->y.max);
    bound += (fabs(exact) + bound) * precision[p->y.type] + smallest[p->y.type];
    if (fabs(exact) + bound < largest[p->y.type]) check(fabs(value - exact) <= bound);
}

static void check_float64(const Product *p, const Dense *dense, const void *y) {
    Column *columns = poisoned(p->n * sizeof *columns);
    double *exact = poisoned(p->n * sizeof *exact);
    for (size_t n = 0; n < p->n; n++) columns[n] = measure_column(&source, dense, n);
    for (size_t row = 0; row < p->x.rows; row++) {
        double largest = exact_row(dense, &p->x, row, exact);
        bool quantized = p->x.type == LOWGEMM_I8;
        if (quantized) largest = 255.0 * fabsf(p->x.row_scales[row]);
        for (size_t n = 0; n < p->n; n++) {
            double value = load_element(p->y.type, y, row * p->y.stride + n);
            double bias = p->y.bias ? p->y.bias[n] : 0;
            double bound = rounding_bound(columns[n], p->x.compute, largest);
            if (!quantized) bound += quantizing_bound(columns[n], p->x.compute, largest);
            if (!isfinite(largest) || !isfinite(bias)) check(!isfinite(value));
            check_near(p, value, exact[n] + bias, bound);
        }
    }
}

/* `sound` weights are as the source describes them, so that the bound applies. */
static void check_product(const lowgemm_weights *reference, bool fused, const Dense *dense,
                          bool sound) {
    Product p = {.n = dense->n, .k = dense->k, .threads = draw(3)};
    p.parts = draw(8);
    p.scratch_offset = draw(64);
    p.row_lists = draw(2);
    draw_input(&p);
    draw_output(&p);
    bool must_fail = rarely();
    if (must_fail) spoil_product(&p);
    snprintf(doing, sizeof doing, "%s M=%zu N=%zu K=%zu mode %d, type %d to %d", format.name,
             p.x.rows, p.n, p.k, p.x.compute, p.x.type, p.y.type);

    bool staged = draw(2);
    const void *expected = run(reference, &p, staged);
    check(!(expected && must_fail));
    check(expected || must_fail || p.y.clamp || p.x.type == LOWGEMM_I8 ||
          p.x.compute == LOWGEMM_COMPUTE_LUT);
    if (expected && sound) check_float64(&p, dense, expected);
    for (size_t i = 1; lowgemm_tier_at(i); i++) {
        if (!rounds_as(lowgemm_tier_at(i), fused)) continue;
        lowgemm_weights *weights = pack_for(lowgemm_tier_at(i));
        check_same(&p, run(weights, &p, false), expected);
        check_same(&p, run(weights, &p, true), expected);
        lowgemm_free(weights);
    }
}

void fuzz_product(bool fused) {
    bool sound = !rarely();
    if (draw_source()) {
        if (!sound) spoil_source();
        snprintf(doing, sizeof doing, "%s N=%zu K=%zu", format.name, source.n, source.k);
        lowgemm_weights *reference = pack_for(lowgemm_reference_tier(fused));
        check(reference || !sound || format.g_idx);
        if (reference) {
            Dense dense = dense_from(reference);
            if (draw(4) == 3) check_export(reference, &dense);
            check_product(reference, fused, &dense, sound);
            free(dense.values);
        }
        lowgemm_free(reference);
    }
}
