/* The runtime's C API, and errors and log lines in its terms. */
#ifndef LOWGEMM_ORT_HOST_H
#define LOWGEMM_ORT_HOST_H

#include <lowgemm.h>
#include <onnxruntime_c_api.h>

/* The oldest API with kernel registries. Asking no more lets one binary serve later hosts. */
#define API_VERSION 24
#if ORT_API_VERSION < API_VERSION
#error "The plug-in needs the headers of ONNX Runtime 1.24 or later."
#endif

#define CONTRIB_DOMAIN "com.microsoft"
#define PROVIDER_NAME "LowgemmExecutionProvider"

/* Set once, when the runtime loads the plug-in. */
extern const OrtApi *ort;
extern const OrtEpApi *ort_ep;
extern bool ort_is_1_24;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        OrtStatus *failure_ = (call);                                                              \
        if (failure_) return failure_;                                                             \
    } while (0)

#ifdef __GNUC__
#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))
#else
#define PRINTF_LIKE(index)
#endif

typedef struct {
    const void *data; /* NULL where absent */
    size_t bytes;
    lowgemm_type type;
} Tensor;

typedef struct {
    const OrtLogger *logger;
    OrtLoggingLevel shown;  /* the lowest level that the logger lets through */
    OrtLoggingLevel wanted; /* the lowest that the session asks for; it may have another logger */
} Log;

PRINTF_LIKE(1) OrtStatus *fail(const char *format, ...);

/* The same, for a layer of any kind that has a `name`. */
#define FAIL_IN(layer, format, ...) fail("node '%s': " format, (layer)->name, __VA_ARGS__)
PRINTF_LIKE(3) void say(const Log *log, OrtLoggingLevel level, const char *format, ...);

#define CHECKED_IN(layer, call) ((call) ? FAIL_IN(layer, "%s", lowgemm_last_error()) : NULL)

/* For a call whose failure is an answer. Releases the status. */
bool succeeded(OrtStatus *status);

/* False for the element types that MatMulNBits weights and activations cannot have here. */
bool to_lowgemm_type(ONNXTensorElementDataType element, lowgemm_type *type);

static inline size_t float_bytes(lowgemm_type type) {
    return type == LOWGEMM_F32 ? sizeof(float) : sizeof(uint16_t);
}

static inline size_t divide_up(size_t a, size_t b) {
    return (a + b - 1) / b;
}

/* Of an array of 2-, 4- or 8-bit fields, the first in the lowest bits. */
static inline unsigned field_at(const void *fields, size_t index, size_t bits) {
    return (unsigned)((const uint8_t *)fields)[index * bits / 8] >> index * bits % 8 &
           ((1U << bits) - 1);
}

OrtStatus *view_tensor(const OrtValue *value, Tensor *tensor, const int64_t **shape, size_t *rank);

#endif
