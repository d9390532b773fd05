#include "os/origin.h"

#include <stdio.h>
#include <string.h>

#include "os/windows/wide.h"

#include <psapi.h>

static bool is_read_only_view(const MEMORY_BASIC_INFORMATION *region) {
    return region->Type == MEM_MAPPED && region->State == MEM_COMMIT &&
           region->AllocationProtect == PAGE_READONLY && region->Protect == PAGE_READONLY;
}

/* Windows names a device, and Wine a drive as \??\C:, where users know C: alone. */
static bool name_view(void *view, char path[PATH_BYTES]) {
    Wide name = {L"\\\\?\\GLOBALROOT"};
    const size_t start = wcslen(name.text);
    if (!GetMappedFileNameW(GetCurrentProcess(), view, name.text + start, PATH_BYTES - start - 1))
        return false;
    const wchar_t *found = name.text + start;
    HANDLE file = CreateFileW(wcsncmp(found, L"\\??\\", 4) ? name.text : found, 0,
                              FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                              OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE) return false;
    const DWORD length = GetFinalPathNameByHandleW(file, name.text, PATH_BYTES, 0);
    CloseHandle(file);
    if (!length || length >= PATH_BYTES) return false;
    const size_t prefix = length < MAX_PATH && name.text[5] == ':' ? wcslen(L"\\\\?\\") : 0;
    return WideCharToMultiByte(CP_UTF8, 0, name.text + prefix, -1, path, PATH_BYTES, NULL, NULL);
}

bool find_origin(Origin *origin, const char *bytes, size_t count) {
    MEMORY_BASIC_INFORMATION region;
    if (!VirtualQuery(bytes, &region, sizeof region) || !is_read_only_view(&region)) return false;
    origin->start = (uintptr_t)region.AllocationBase;
    origin->end = (uintptr_t)region.BaseAddress + region.RegionSize;
    origin->offset = origin->inode = 0;
    return (uintptr_t)bytes + count <= origin->end &&
           name_view(region.AllocationBase, origin->path);
}

/* A write through a mapping changes none of a file's times. */
bool find_version(const Origin *origin, bool wait, FileVersion *version) {
    (void)origin, (void)wait, (void)version;
    return false;
}

bool is_a_model_mapped(void) {
    MEMORY_BASIC_INFORMATION region;
    for (const char *at = NULL; VirtualQuery(at, &region, sizeof region);) {
        char magic[sizeof "GGUF"] = ""; /* another thread may unmap it meanwhile */
        if (is_read_only_view(&region))
            ReadProcessMemory(GetCurrentProcess(), region.AllocationBase, magic, sizeof magic - 1,
                              NULL);
        if (!strcmp(magic, "GGUF")) return true;
        at = (const char *)region.BaseAddress + region.RegionSize;
    }
    return false;
}

/* Windows has no safe way to list a process's open files. */

size_t open_models_bytes(void) {
    return 0;
}

bool find_open_model(const char *bytes, size_t count, char path[PATH_BYTES]) {
    (void)bytes, (void)count;
    *path = '\0';
    return true;
}
