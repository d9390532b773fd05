/* Our text is UTF-8, and that of Windows UTF-16. A host's code page may be anything. */
#ifndef LOWGEMM_LLAMA_WIDE_H
#define LOWGEMM_LLAMA_WIDE_H

#include <stdlib.h>
#include <windows.h>

#include "os/files.h"

typedef struct {
    wchar_t text[PATH_BYTES];
} Wide;

/* For a path or a line. It is empty if that is too long. */
static inline Wide wide(const char *text) {
    Wide result;
    if (!MultiByteToWideChar(CP_UTF8, 0, text, -1, result.text, PATH_BYTES)) *result.text = 0;
    return result;
}

/* The caller frees these. NULL if there is no memory. */

static inline wchar_t *wide_copy(const char *text) {
    const int length = MultiByteToWideChar(CP_UTF8, 0, text, -1, NULL, 0);
    wchar_t *copy = malloc(length * sizeof *copy);
    if (copy) MultiByteToWideChar(CP_UTF8, 0, text, -1, copy, length);
    return copy;
}

static inline char *narrow_copy(const wchar_t *text) {
    const int bytes = WideCharToMultiByte(CP_UTF8, 0, text, -1, NULL, 0, NULL, NULL);
    char *copy = malloc(bytes);
    if (copy) WideCharToMultiByte(CP_UTF8, 0, text, -1, copy, bytes, NULL, NULL);
    return copy;
}

/* Of the program, for NULL. */
static inline char *module_path(HMODULE module) {
    Wide path = {{0}};
    GetModuleFileNameW(module, path.text, PATH_BYTES - 1);
    return narrow_copy(path.text);
}

#endif
