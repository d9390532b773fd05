/* A product's two halves, part by part. Scratch starts with a label that says what it holds. */
#include "base/float_state.h"
#include "base/structs.h"
#include "platform/threads.h"
#include "product/checks.h"
#include "product/prepared.h"

#define LABEL_MAGIC 0x6c6f7767656d6d31U

typedef struct {
    uint64_t magic, input_key;
    size_t rows, k, block;
    lowgemm_compute compute;
} Label;

/* The label's line, and room to align it. */
enum { SCRATCH_OVERHEAD = 2 * LINE };
_Static_assert(sizeof(Label) <= LINE, "the label must fit before the prepared rows");

static lowgemm_status scratch_size(const Product *product, size_t *bytes) {
    uint64_t needed = lowgemm_prepared_bytes(product) + SCRATCH_OVERHEAD;
    if (needed > PTRDIFF_MAX)
        return FAIL(LOWGEMM_INVALID, "x.rows: scratch for %zu rows overflows the address space",
                    product->rows);
    *bytes = (size_t)needed;
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_plan(const lowgemm_weights *weights, const lowgemm_input *x, size_t threads,
                            lowgemm_stages *stages) {
    Product product;
    lowgemm_input given;
    size_t bytes;
    TRY(READ_STRUCT("x", x, &given));
    TRY(lowgemm_make_product(weights, given.compute, given.rows, &product));
    TRY(lowgemm_resolve_threads(&threads));
    TRY(scratch_size(&product, &bytes));
    lowgemm_stages plan = {.scratch_bytes = bytes,
                           .prepare_parts = lowgemm_prepare_parts(&product, threads),
                           .multiply_parts = lowgemm_multiply_parts(&product, threads)};
    return WRITE_STRUCT("stages", stages, &plan);
}

lowgemm_status lowgemm_prepare(const lowgemm_weights *weights, const lowgemm_input *x,
                               void *scratch, size_t scratch_bytes, size_t part, size_t parts) {
    Product product;
    lowgemm_input input;
    size_t needed;
    TRY(READ_STRUCT("x", x, &input));
    TRY(lowgemm_make_product(weights, input.compute, input.rows, &product));
    TRY(lowgemm_check_input(&input, weights->layout.k));
    TRY(lowgemm_check_input_rows(&input, 0, 1));
    TRY(scratch_size(&product, &needed));
    TRY(check_scratch(scratch, scratch_bytes, needed));
    TRY(check_part(part, parts));

    uint8_t *start = (uint8_t *)scratch + gap_to(scratch, LINE);
    if (part == 0) {
        Label label = {LABEL_MAGIC,
                       weights->input_key,
                       input.rows,
                       weights->layout.k,
                       (size_t)weights->layout.encoding.block,
                       input.compute};
        memcpy(start, &label, sizeof label);
    }
    FloatState caller = enter_default_float_state();
    lowgemm_prepare_part(&product, &input, 0, start + LINE, part, parts);
    restore_float_state(caller);
    return LOWGEMM_OK;
}

static lowgemm_status check_label(const Label *label, const lowgemm_weights *weights) {
    size_t k = weights->layout.k, block = (size_t)weights->layout.encoding.block;
    if (label->magic != LABEL_MAGIC)
        return FAIL(LOWGEMM_INVALID,
                    "scratch: expected what lowgemm_prepare wrote at this address");
    if (label->k != k || label->block != block)
        return FAIL(LOWGEMM_INVALID,
                    "scratch: expected activations for k = %zu in blocks of %zu, got k = %zu in "
                    "blocks of %zu",
                    k, block, label->k, label->block);
    if (label->input_key != weights->input_key)
        return FAIL(
            LOWGEMM_INVALID,
            "scratch: prepared for another order of k (g_idx) or type than these weights have");
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_multiply(const lowgemm_weights *weights, const void *scratch,
                                size_t scratch_bytes, const lowgemm_output *y, size_t part,
                                size_t parts) {
    Label label;
    Product product;
    lowgemm_output output;
    size_t needed;
    TRY(check_pointer("weights", weights));
    TRY(check_scratch(scratch, scratch_bytes, SCRATCH_OVERHEAD));
    const uint8_t *start = (const uint8_t *)scratch + gap_to(scratch, LINE);
    memcpy(&label, start, sizeof label);
    TRY(check_label(&label, weights));
    TRY(lowgemm_make_product(weights, label.compute, label.rows, &product));
    TRY(scratch_size(&product, &needed));
    TRY(check_scratch(scratch, scratch_bytes, needed));
    TRY(lowgemm_check_output(y, product.rows, product.columns, &output));
    const OutputRows rows = {&output, product.columns, 0, product.rows};
    TRY(lowgemm_check_output_rows(&rows));
    TRY(lowgemm_check_apart(&rows, "y.bias",
                            one_run(output.bias, product.columns * sizeof(float))));
    TRY(lowgemm_check_weights_apart(&rows, weights));
    TRY(lowgemm_check_apart(&rows, "scratch", one_run(scratch, needed)));
    TRY(check_part(part, parts));
    FloatState caller = enter_default_float_state();
    lowgemm_multiply_part(&product, start + LINE, &(Target){.y = &output}, part, parts);
    restore_float_state(caller);
    return LOWGEMM_OK;
}
