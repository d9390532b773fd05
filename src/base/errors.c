#include "base/errors.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MAX_N ((size_t)1 << 28)
#define MAX_K ((size_t)1 << 24)
#define MAX_WEIGHTS (SIZE_MAX > UINT32_MAX ? (uint64_t)1 << 40 : (uint64_t)1 << 28)

static THREAD_LOCAL char message[320];

const char *lowgemm_last_error(void) {
    return message;
}

void lowgemm_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

void lowgemm_list_in_error(const char *(*name_at)(size_t index)) {
    for (size_t i = 0; name_at(i); i++) {
        size_t used = strlen(message);
        (void)snprintf(message + used, sizeof message - used, "%s %s", i ? "," : "", name_at(i));
    }
}

lowgemm_status lowgemm_check_shape(size_t n, size_t k) {
    if (n < 1 || n > MAX_N) return FAIL(LOWGEMM_INVALID, "n: expected 1 to %zu, got %zu", MAX_N, n);
    if (k < 1 || k > MAX_K) return FAIL(LOWGEMM_INVALID, "k: expected 1 to %zu, got %zu", MAX_K, k);
    if ((uint64_t)n * k > MAX_WEIGHTS)
        return FAIL(LOWGEMM_INVALID, "n * k: expected at most %llu weights, got %zu * %zu",
                    (unsigned long long)MAX_WEIGHTS, n, k);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_check_float_type(const char *name, lowgemm_type type) {
    if (type == LOWGEMM_F32 || type == LOWGEMM_F16 || type == LOWGEMM_BF16) return LOWGEMM_OK;
    return FAIL(LOWGEMM_INVALID, "%s: expected F32, F16 or BF16, got %d", name, (int)type);
}

lowgemm_status lowgemm_check_buffer(const char *name, const void *data, size_t bytes,
                                    uint64_t expected) {
    if (bytes != expected)
        return FAIL(LOWGEMM_INVALID, "%s_bytes: expected %llu, got %zu", name,
                    (unsigned long long)expected, bytes);
    return expected ? check_pointer(name, data) : LOWGEMM_OK;
}

lowgemm_status lowgemm_check_stride(const char *name, size_t *stride, size_t rows, size_t columns,
                                    size_t element_size, size_t *extent) {
    if (*stride == 0) *stride = columns;
    if (*stride < columns)
        return FAIL(LOWGEMM_INVALID, "%s: expected 0 or at least %zu, got %zu", name, columns,
                    *stride);
    bool modest = (*stride | rows) >> (sizeof(size_t) * 4 - 2) == 0; /* spares two divisions */
    if (!modest && *stride > (size_t)PTRDIFF_MAX / element_size / (rows ? rows : 1))
        return FAIL(LOWGEMM_INVALID, "%s: %zu rows of %zu elements overflow the address space",
                    name, rows, *stride);
    *extent = rows ? ((rows - 1) * *stride + columns) * element_size : 0;
    return LOWGEMM_OK;
}

static int lower_case(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool lowgemm_same_name(const char *a, const char *b) {
    for (; lower_case(*a) == lower_case(*b); a++, b++)
        if (!*a) return true;
    return false;
}
