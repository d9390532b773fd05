#include "os/launch.h"
#include "os/windows/wide.h"

/* Each C runtime in a process has a copy of its own for getenv(), which goes stale. */
const char *variable(const char *name) {
    static _Thread_local char *latest;
    const DWORD length = GetEnvironmentVariableW(wide(name).text, NULL, 0);
    wchar_t *value = length ? calloc(length, sizeof *value) : NULL;
    if (!value) return "";
    GetEnvironmentVariableW(wide(name).text, value, length);
    free(latest);
    latest = narrow_copy(value);
    free(value);
    return latest ? latest : "";
}
