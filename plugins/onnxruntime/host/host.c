#include "host/host.h"

#include <stdarg.h>
#include <stdio.h>

#define PREFIX "lowgemm: "
enum { PREFIX_LENGTH = sizeof PREFIX - 1, MESSAGE_BYTES = 1024 };

const OrtApi *ort;
const OrtEpApi *ort_ep;
bool ort_is_1_24;

OrtStatus *fail(const char *format, ...) {
    char message[MESSAGE_BYTES] = PREFIX;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + PREFIX_LENGTH, sizeof message - PREFIX_LENGTH, format, arguments);
    va_end(arguments);
    return ort->CreateStatus(ORT_FAIL, message);
}

void say(const Log *log, OrtLoggingLevel level, const char *format, ...) {
    if (level < log->wanted) return;
    char message[MESSAGE_BYTES] = PREFIX;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + PREFIX_LENGTH, sizeof message - PREFIX_LENGTH, format, arguments);
    va_end(arguments);
    if (level < log->shown) /* asked for, but the logger would drop it */
        fprintf(stderr, "[%c] %s\n", "VIWEF"[level], message);
    else
        succeeded(
            ort->Logger_LogMessage(log->logger, level, message, ORT_FILE, __LINE__, __func__));
}

bool succeeded(OrtStatus *status) {
    if (status) ort->ReleaseStatus(status);
    return !status;
}

bool to_lowgemm_type(ONNXTensorElementDataType element, lowgemm_type *type) {
    switch (element) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: *type = LOWGEMM_F32; return true;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: *type = LOWGEMM_F16; return true;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16: *type = LOWGEMM_BF16; return true;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: *type = LOWGEMM_PACKED; return true;
    default: return false;
    }
}

OrtStatus *view_tensor(const OrtValue *value, Tensor *tensor, const int64_t **shape, size_t *rank) {
    ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    TRY(ort->GetTensorElementTypeAndShapeDataReference(value, &element, shape, rank));
    if (!to_lowgemm_type(element, &tensor->type))
        return fail("a tensor has the unexpected ONNX type %d", (int)element);
    TRY(ort->GetTensorSizeInBytes(value, &tensor->bytes));
    return ort->GetTensorData(value, &tensor->data);
}
