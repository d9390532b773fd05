#include "host/kernel_info.h"

#include <stdlib.h>

static OrtStatus *get_name(const OrtKernelInfo *info, NameKind kind, size_t index, char *name,
                           size_t *bytes) {
    if (kind == INPUT_NAME) return ort->KernelInfo_GetInputName(info, index, name, bytes);
    if (kind == OUTPUT_NAME) return ort->KernelInfo_GetOutputName(info, index, name, bytes);
    return ort->KernelInfo_GetNodeName(info, name, bytes);
}

OrtStatus *copy_name(const OrtKernelInfo *info, NameKind kind, size_t index, char **name) {
    size_t bytes = 0;
    TRY(get_name(info, kind, index, NULL, &bytes));
    *name = malloc(bytes);
    return *name ? get_name(info, kind, index, *name, &bytes) : fail("no memory for a name");
}

OrtStatus *input_is_present(const OrtKernelInfo *info, size_t index, bool *answer) {
    size_t count = 0, name_bytes = 0;
    TRY(ort->KernelInfo_GetInputCount(info, &count));
    if (index < count) TRY(ort->KernelInfo_GetInputName(info, index, NULL, &name_bytes));
    *answer = name_bytes > sizeof ""; /* an absent input has an empty name */
    return NULL;
}

void get_attributes(const OrtKernelInfo *info, Attribute *attributes, size_t count) {
    for (Attribute *a = attributes; a < attributes + count; a++) {
        size_t room = sizeof a->text;
        a->present =
            succeeded(a->type == ORT_OP_ATTR_STRING
                          ? ort->KernelInfoGetAttribute_string(info, a->name, a->text, &room)
                      : a->type == ORT_OP_ATTR_FLOAT
                          ? ort->KernelInfoGetAttribute_float(info, a->name, &a->real)
                          : ort->KernelInfoGetAttribute_int64(info, a->name, &a->integer));
    }
}

OrtStatus *get_node_name(const OrtKernelInfo *info, char name[NAME_BYTES]) {
    char *whole = NULL;
    OrtStatus *status = copy_name(info, NODE_NAME, 0, &whole);
    if (!status) snprintf(name, NAME_BYTES, "%s", whole);
    free(whole);
    return status;
}

OrtStatus *get_input_form(const OrtKernelInfo *info, size_t index, Form *form) {
    bool present = false;
    OrtTypeInfo *type = NULL;
    *form = (Form){0};
    TRY(input_is_present(info, index, &present));
    if (!present) return NULL;
    TRY(ort->KernelInfo_GetInputTypeInfo(info, index, &type));
    OrtStatus *status = read_form(type, form);
    ort->ReleaseTypeInfo(type);
    return status;
}

const OrtValue *own_constant(const OrtKernelInfo *info, size_t index) {
    const OrtValue *value = NULL;
    int constant = 0;
    bool found = succeeded(ort->KernelInfoGetConstantInput_tensor(info, index, &constant, &value));
    return found && constant ? value : NULL;
}
