#include "os/libraries.h"

#include "os/launch.h"
#include "os/windows/wide.h"

#include <psapi.h>

enum { MOST_MODULES = 2048 };

char *library_path_at(size_t index) {
    HMODULE modules[MOST_MODULES];
    DWORD bytes = 0;
    EnumProcessModules(GetCurrentProcess(), modules, sizeof modules, &bytes);
    return index < least(bytes / sizeof(HMODULE), MOST_MODULES) ? module_path(modules[index])
                                                                : NULL;
}

void *open_loaded(const char *path) {
    HMODULE module = NULL;
    GetModuleHandleExW(0, wide(path).text, &module);
    return module;
}

void close_library(void *library) {
    FreeLibrary(library);
}

static HMODULE module_at(const void *address, DWORD how) {
    HMODULE module = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | how, address, &module);
    return module;
}

void *library_at(const void *address) {
    return module_at(address, 0);
}

static const char anchor = 0;

static Function exported(HMODULE module, const char *name) {
    if (!module || module == module_at(&anchor, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT))
        return NULL;
    return (Function)GetProcAddress(module, name);
}

/* Wheels rename their libraries, and two may have one name. So each that a library needs is known
 * by the first address that it imports from there. */
Function function_in(void *library, const char *name) {
    Function found = exported(library, name);
    if (!library) return NULL;
    const char *image = library;
    const IMAGE_NT_HEADERS *headers =
        (const void *)(image + ((IMAGE_DOS_HEADER *)library)->e_lfanew);
    const DWORD start =
        headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
    for (const IMAGE_IMPORT_DESCRIPTOR *needed = (const void *)(image + start);
         !found && start && needed->Name; needed++) {
        const void *first = *(const void *const *)(image + needed->FirstThunk);
        if (first)
            found = exported(module_at(first, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT), name);
    }
    return found;
}

/* We are never unloaded, since the host keeps pointers into us. */
__attribute__((constructor)) static void stay_and_tell_launcher(void) {
    module_at(&anchor, GET_MODULE_HANDLE_EX_FLAG_PIN);
    HANDLE event = OpenEventW(EVENT_MODIFY_STATE, FALSE, wide(variable(RUN_VARIABLE)).text);
    if (!event) return;
    SetEvent(event);
    CloseHandle(event);
}
