/* Error messages, and the checks that several entry points share. */
#ifndef LOWGEMM_ERRORS_H
#define LOWGEMM_ERRORS_H

#include "lowgemm.h"

#ifdef _MSC_VER
#define THREAD_LOCAL __declspec(thread)
#else
#define THREAD_LOCAL _Thread_local
#endif

#if defined(__GNUC__) && !defined(_WIN32)
__attribute__((format(printf, 1, 2)))
#endif
void lowgemm_set_error(const char *format, ...);

/* Adds the names that `name_at` gives, up to its NULL, to the current message. */
void lowgemm_list_in_error(const char *(*name_at)(size_t index));

#define FAIL(status, ...) (lowgemm_set_error(__VA_ARGS__), (status))

#define TRY(call)                                                                                  \
    do {                                                                                           \
        lowgemm_status tried = (call);                                                             \
        if (tried != LOWGEMM_OK) return tried;                                                     \
    } while (0)

static inline lowgemm_status check_pointer(const char *name, const void *pointer) {
    return pointer ? LOWGEMM_OK : FAIL(LOWGEMM_INVALID, "%s: expected a pointer, got NULL", name);
}

static inline lowgemm_status check_part(size_t part, size_t parts) {
    if (parts == 0) return FAIL(LOWGEMM_INVALID, "parts: expected at least 1, got 0");
    if (part >= parts)
        return FAIL(LOWGEMM_INVALID, "part: expected 0 to %zu, got %zu", parts - 1, part);
    return LOWGEMM_OK;
}

static inline lowgemm_status check_scratch(const void *scratch, size_t given, size_t needed) {
    if (given < needed)
        return FAIL(LOWGEMM_INVALID, "scratch_bytes: expected at least %zu, got %zu", needed,
                    given);
    return check_pointer("scratch", scratch);
}

lowgemm_status lowgemm_check_shape(size_t n, size_t k);
lowgemm_status lowgemm_check_float_type(const char *name, lowgemm_type type);

/* Checks the arguments `name` and `name`_bytes. */
lowgemm_status lowgemm_check_buffer(const char *name, const void *data, size_t bytes,
                                    uint64_t expected);

/* The bytes from the first row's start to the last row's end. Resolves a stride of 0. */
lowgemm_status lowgemm_check_stride(const char *name, size_t *stride, size_t rows, size_t columns,
                                    size_t element_size, size_t *extent);

/* Compares ASCII names in any letter case and any locale. */
bool lowgemm_same_name(const char *a, const char *b);

#endif
