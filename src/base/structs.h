/* Passes the public structs between the library and a program built against any header. The library
 * works on whole copies, and only this file touches the caller's bytes.
 *
 * A new field goes into its struct's list here. It must lie past the old sizeof, because an older
 * program's padding may hold anything, and it is never required. */
#ifndef LOWGEMM_STRUCTS_H
#define LOWGEMM_STRUCTS_H

#include "base/errors.h"

#include <string.h>

/* Anything larger is taken for a struct_size that was never set. */
enum { MAX_STRUCT_SIZE = 1024 };

typedef struct {
    const char *name;
    size_t start, end;
} Field;

/* The last field that a struct must have, then all the later ones, then one without a name. */
#define FIELD(type, name)                                                                          \
    { #name, offsetof(type, name), offsetof(type, name) + sizeof(((type *)0)->name) }
#define END_OF_FIELDS                                                                              \
    { NULL, 0, 0 }

static const Field NBITS_FIELDS[] = {
    FIELD(lowgemm_nbits, scales_bytes),      FIELD(lowgemm_nbits, zero_points),
    FIELD(lowgemm_nbits, zero_points_bytes), FIELD(lowgemm_nbits, g_idx),
    FIELD(lowgemm_nbits, g_idx_bytes),       FIELD(lowgemm_nbits, scale_type),
    FIELD(lowgemm_nbits, zero_point_type),   END_OF_FIELDS};
static const Field XNNPACK_FIELDS[] = {FIELD(lowgemm_xnnpack, scales_bytes),
                                       FIELD(lowgemm_xnnpack, scale_type), END_OF_FIELDS};
static const Field MATRIX_FIELDS[] = {
    FIELD(lowgemm_matrix, data_bytes), FIELD(lowgemm_matrix, stride),
    FIELD(lowgemm_matrix, type),       FIELD(lowgemm_matrix, asymmetric),
    FIELD(lowgemm_matrix, importance), END_OF_FIELDS};
static const Field GGML_FIELDS[] = {FIELD(lowgemm_ggml, data_bytes), END_OF_FIELDS};
static const Field GROUPS_FIELDS[] = {FIELD(lowgemm_groups, is_signed), END_OF_FIELDS};
static const Field EXECUTOR_FIELDS[] = {FIELD(lowgemm_executor, context), END_OF_FIELDS};
/* NOLINTBEGIN(bugprone-sizeof-expression): the fields are pointers */
static const Field SOURCE_FIELDS[] = {FIELD(lowgemm_source, ggml), FIELD(lowgemm_source, groups),
                                      END_OF_FIELDS};
/* NOLINTEND(bugprone-sizeof-expression) */
static const Field INFO_FIELDS[] = {FIELD(lowgemm_info, n),
                                    FIELD(lowgemm_info, k),
                                    FIELD(lowgemm_info, bits),
                                    FIELD(lowgemm_info, block_size),
                                    FIELD(lowgemm_info, bytes),
                                    FIELD(lowgemm_info, input_key),
                                    FIELD(lowgemm_info, ggml_type),
                                    FIELD(lowgemm_info, ggml_row_bytes),
                                    END_OF_FIELDS};
static const Field INPUT_FIELDS[] = {FIELD(lowgemm_input, data),
                                     FIELD(lowgemm_input, stride),
                                     FIELD(lowgemm_input, row_list),
                                     FIELD(lowgemm_input, row_scales),
                                     FIELD(lowgemm_input, row_zero_points),
                                     FIELD(lowgemm_input, type),
                                     FIELD(lowgemm_input, compute),
                                     END_OF_FIELDS};
static const Field OUTPUT_FIELDS[] = {
    FIELD(lowgemm_output, data), FIELD(lowgemm_output, stride), FIELD(lowgemm_output, row_list),
    FIELD(lowgemm_output, bias), FIELD(lowgemm_output, type),   FIELD(lowgemm_output, clamp),
    FIELD(lowgemm_output, min),  FIELD(lowgemm_output, max),    END_OF_FIELDS};
static const Field STAGES_FIELDS[] = {FIELD(lowgemm_stages, scratch_bytes),
                                      FIELD(lowgemm_stages, prepare_parts),
                                      FIELD(lowgemm_stages, multiply_parts), END_OF_FIELDS};
static const Field BATCH_FIELDS[] = {FIELD(lowgemm_batch, bias), END_OF_FIELDS};
static const Field EXPERTS_FIELDS[] = {FIELD(lowgemm_experts, ids), FIELD(lowgemm_experts, mix),
                                       FIELD(lowgemm_experts, sorts_in_stages), END_OF_FIELDS};
static const Field ATTENTION_FIELDS[] = {FIELD(lowgemm_attention, listed_keys),
                                         FIELD(lowgemm_attention, compute), END_OF_FIELDS};
static const Field RECURRENCE_FIELDS[] = {FIELD(lowgemm_recurrence, keys_first), END_OF_FIELDS};
static const Field CONVOLUTION_FIELDS[] = {FIELD(lowgemm_convolution, activation), END_OF_FIELDS};

/* clang-format off */
#define FIELDS_OF(value) _Generic(value,  \
    lowgemm_nbits: NBITS_FIELDS,          \
    lowgemm_xnnpack: XNNPACK_FIELDS,      \
    lowgemm_matrix: MATRIX_FIELDS,        \
    lowgemm_ggml: GGML_FIELDS,            \
    lowgemm_groups: GROUPS_FIELDS,        \
    lowgemm_executor: EXECUTOR_FIELDS,    \
    lowgemm_source: SOURCE_FIELDS,        \
    lowgemm_info: INFO_FIELDS,            \
    lowgemm_input: INPUT_FIELDS,          \
    lowgemm_output: OUTPUT_FIELDS,        \
    lowgemm_stages: STAGES_FIELDS,        \
    lowgemm_batch: BATCH_FIELDS,          \
    lowgemm_experts: EXPERTS_FIELDS,      \
    lowgemm_attention: ATTENTION_FIELDS,  \
    lowgemm_recurrence: RECURRENCE_FIELDS, \
    lowgemm_convolution: CONVOLUTION_FIELDS)
/* clang-format on */

/* Copies the caller's struct to `own`, with zeros for the fields that it lacks. */
#define READ_STRUCT(name, given, own)                                                              \
    read_struct(name, given, own, sizeof *(own), FIELDS_OF(*(own)))

/* Copies to the caller's struct those fields of `own` that it has, apart from struct_size. */
#define WRITE_STRUCT(name, given, own)                                                             \
    write_struct(name, given, own, sizeof *(own), FIELDS_OF(*(own)))

static inline size_t struct_size_of(const void *given) {
    size_t size;
    memcpy(&size, given, sizeof size);
    return size;
}

static inline lowgemm_status check_other_size(const char *name, size_t size, size_t own_size,
                                              const Field *fields) {
    if (size < fields->end || size > MAX_STRUCT_SIZE)
        return FAIL(LOWGEMM_INVALID,
                    "%s.struct_size: expected the struct's sizeof, which is %zu in this version "
                    "and at least %zu to hold %s, got %zu",
                    name, own_size, fields->end, fields->name, size);
    for (const Field *field = fields; field->name; field++)
        if (field->start < size && size < field->end)
            return FAIL(LOWGEMM_INVALID,
                        "%s.struct_size: expected whole fields, but %zu ends inside %s", name, size,
                        field->name);
    return LOWGEMM_OK;
}

static inline lowgemm_status read_other_size(const char *name, const uint8_t *given, void *own,
                                             size_t own_size, const Field *fields) {
    size_t size = struct_size_of(given);
    TRY(check_other_size(name, size, own_size, fields));
    for (size_t at = own_size; at < size; at++)
        if (given[at])
            return FAIL(LOWGEMM_UNSUPPORTED,
                        "%s.struct_size: this version knows %zu bytes, but byte %zu is set", name,
                        own_size, at);
    memset(own, 0, own_size);
    memcpy(own, given, size < own_size ? size : own_size);
    return LOWGEMM_OK;
}

/* The usual size gets a copy of constant length. */
static inline lowgemm_status read_struct(const char *name, const void *given, void *own,
                                         size_t own_size, const Field *fields) {
    TRY(check_pointer(name, given));
    if (struct_size_of(given) != own_size)
        return read_other_size(name, given, own, own_size, fields);
    memcpy(own, given, own_size);
    return LOWGEMM_OK;
}

static inline lowgemm_status write_struct(const char *name, void *given, const void *own,
                                          size_t own_size, const Field *fields) {
    TRY(check_pointer(name, given));
    size_t size = struct_size_of(given);
    if (size != own_size) TRY(check_other_size(name, size, own_size, fields));
    memcpy((uint8_t *)given + sizeof size, (const uint8_t *)own + sizeof size,
           (size < own_size ? size : own_size) - sizeof size);
    return LOWGEMM_OK;
}

#endif
