/* A stack is MatMulNBits weights with experts * n rows. Where QMoE's form differs, the same numbers
 * are restated: a channel or a long block becomes blocks that repeat its scale and zero point, and
 * rows are padded to whole blocks. */
#include "qmoe_stack.h"

#include "numbers.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#ifndef _WIN32
#include <pthread.h>
#endif

enum { LONGEST_BLOCK = 256, BYTES_PER_PART = 4 << 20, MOST_HELPERS = 31 };

static OrtStatus *checked(lowgemm_status status) {
    return status ? fail("QMoE weights: %s", lowgemm_last_error()) : NULL;
}

/* ---- Restating ---- */

static void pad_codes(const Tensor *codes, const lowgemm_nbits *to, uint8_t *padded) {
    const size_t from_row = codes->bytes / to->n, to_row = to->codes_bytes / to->n;
    for (size_t row = 0; row < to->n; row++)
        memcpy(padded + row * to_row, (const uint8_t *)codes->data + row * from_row, from_row);
}

/* The scale or zero point of a source's row that serves the packed block `block`. */
static size_t source_block(const Geometry *geometry, size_t block) {
    return geometry->block_size ? block * LONGEST_BLOCK / geometry->block_size : 0;
}

static void repeat_scales(const Geometry *geometry, const Tensor *scales, const lowgemm_nbits *to,
                          uint8_t *repeated) {
    const size_t size = size_of_type(scales->type), blocks = divide_up(to->k, LONGEST_BLOCK);
    const size_t from_row = scales->bytes / size / to->n;
    for (size_t row = 0; row < to->n; row++)
        for (size_t block = 0; block < blocks; block++)
            store_raw(repeated, row * blocks + block, size,
                      load_raw(scales->data, row * from_row + source_block(geometry, block), size));
}

/* Whole bytes hold the zero points of a row or, by channel, those of an expert. */
static void repeat_zero_points(const Geometry *geometry, const Tensor *zero_points,
                               const lowgemm_nbits *to, uint8_t *repeated) {
    const size_t bits = to->bits, blocks = divide_up(to->k, LONGEST_BLOCK);
    const size_t rows_together = geometry->block_size ? 1 : geometry->n;
    const size_t from_run = zero_points->bytes / (to->n / rows_together);
    const size_t to_row = to->zero_points_bytes / to->n;
    for (size_t row = 0; row < to->n; row++) {
        const uint8_t *from = (const uint8_t *)zero_points->data + row / rows_together * from_run;
        for (size_t block = 0; block < blocks; block++) {
            const size_t index = row % rows_together + source_block(geometry, block);
            repeated[row * to_row + block * bits / 8] |=
                (uint8_t)(load_field(from, index, bits) << (block * bits % 8));
        }
    }
}

/* The caller frees `copies`, even if this fails. */
static bool restate(const Geometry *geometry, size_t experts, const Tensor tensors[PARTS],
                    lowgemm_nbits *source, uint8_t *copies[PARTS]) {
    const bool repeats = !geometry->block_size || geometry->block_size > LONGEST_BLOCK;
    const size_t block = repeats ? LONGEST_BLOCK : geometry->block_size, bits = geometry->bits;
    const size_t rows = experts * geometry->n, blocks = divide_up(geometry->k, block);
    *source = (lowgemm_nbits){
        .struct_size = sizeof *source,
        .n = rows,
        .k = geometry->k,
        .bits = bits,
        .block_size = block,
        .codes = tensors[CODES].data,
        .codes_bytes = rows * blocks * (block * bits / 8),
        .scales = tensors[SCALES].data,
        .scales_bytes = rows * blocks * size_of_type(tensors[SCALES].type),
        .scale_type = tensors[SCALES].type,
        .zero_points = tensors[ZERO_POINTS].data,
        .zero_points_bytes = tensors[ZERO_POINTS].data ? rows * divide_up(blocks * bits, 8) : 0,
        .zero_point_type = LOWGEMM_PACKED,
    };
    if (geometry->k % block) {
        source->codes = copies[CODES] = calloc(source->codes_bytes, 1);
        if (!copies[CODES]) return false;
        pad_codes(&tensors[CODES], source, copies[CODES]);
    }
    if (repeats) {
        source->scales = copies[SCALES] = malloc(source->scales_bytes);
        if (!copies[SCALES]) return false;
        repeat_scales(geometry, &tensors[SCALES], source, copies[SCALES]);
    }
    if (repeats && source->zero_points) {
        source->zero_points = copies[ZERO_POINTS] = calloc(source->zero_points_bytes, 1);
        if (!copies[ZERO_POINTS]) return false;
        repeat_zero_points(geometry, &tensors[ZERO_POINTS], source, copies[ZERO_POINTS]);
    }
    return true;
}

/* ---- Packing ---- */

typedef struct {
    lowgemm_source source;
    Allocation memory;
    size_t bytes, parts;
    atomic_size_t next_part;
    atomic_flag failed;
    OrtStatus *failure; /* the first; made by its thread, since messages are per thread */
} Packing;

static void *pack_parts(void *argument) {
    Packing *p = argument;
    for (size_t part; (part = atomic_fetch_add(&p->next_part, 1)) < p->parts;) {
        lowgemm_status status = lowgemm_pack(&p->source, p->memory.start, p->bytes, part, p->parts);
        if (status && !atomic_flag_test_and_set(&p->failed)) p->failure = checked(status);
    }
    return NULL;
}

/* The caller does the share of any thread that cannot start. */
static void pack_on_threads(Packing *packing, size_t threads) {
#ifdef _WIN32
    (void)threads;
    pack_parts(packing);
#else
    pthread_t helpers[MOST_HELPERS];
    size_t started = 0, wanted = smaller(smaller(threads, packing->parts) - 1, MOST_HELPERS);
    while (started < wanted && !pthread_create(&helpers[started], NULL, pack_parts, packing))
        started++;
    pack_parts(packing);
    while (started) pthread_join(helpers[--started], NULL);
#endif
}

/* Into the library's regions of huge pages, like any other weights. */
static OrtStatus *pack_weights(const lowgemm_nbits *nbits, size_t threads, Stack *stack) {
    Packing packing = {.source = {.struct_size = sizeof packing.source, .nbits = nbits},
                       .failed = ATOMIC_FLAG_INIT};
    TRY(checked(lowgemm_packed_bytes(&packing.source, &packing.bytes)));
    packing.parts = divide_up(packing.bytes, BYTES_PER_PART);
    packing.memory = stack->memory = lowgemm_allocate(packing.bytes);
    if (!stack->memory.start) return fail("no memory for %zu bytes of weights", packing.bytes);
    pack_on_threads(&packing, threads);
    TRY(packing.failure);
    return checked(lowgemm_adopt(stack->memory.start, packing.bytes, &stack->weights));
}

static OrtStatus *widen_bias(const Tensor *bias, size_t count, Stack *stack) {
    stack->bias = malloc(count * sizeof *stack->bias);
    if (!stack->bias) return fail("no memory for %zu bias values", count);
    for (size_t i = 0; i < count; i++) stack->bias[i] = load_number(bias->data, i, bias->type);
    return NULL;
}

OrtStatus *pack_stack(const Geometry *geometry, size_t experts, const Tensor tensors[PARTS],
                      size_t threads, Stack **packed) {
    Stack *stack = calloc(1, sizeof *stack);
    if (!stack) return fail("no memory for a node");
    lowgemm_nbits source;
    uint8_t *copies[PARTS] = {0};
    OrtStatus *status = restate(geometry, experts, tensors, &source, copies)
                            ? pack_weights(&source, threads, stack)
                            : fail("no memory to restate %zu bytes of weights", source.codes_bytes);
    for (Part part = CODES; part < PARTS; part++) free(copies[part]);
    if (!status && tensors[BIASES].data) status = widen_bias(&tensors[BIASES], source.n, stack);
    if (status)
        release_stack(stack);
    else
        *packed = stack;
    return status;
}

void release_stack(Stack *stack) {
    if (!stack) return;
    lowgemm_free(stack->weights);
    lowgemm_release(stack->memory);
    free(stack->bias);
    free(stack);
}
