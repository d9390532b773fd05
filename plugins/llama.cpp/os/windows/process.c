#include "os/process.h"

#include <stdatomic.h>
#include <string.h>

#include "os/windows/wide.h"

const char *program_name(void) {
    return file_name(program_path());
}

const char *program_path(void) {
    static char *_Atomic path;
    if (!path) path = module_path(NULL);
    return path ? path : "";
}

/* Users who share a cache's folder pass over each other's files. */
size_t user_number(void) {
    return 0;
}

/* Not through our C runtime: it is not the host's, and would keep a handle that the host closes. */
void write_errors(const char *line) {
    HANDLE errors = GetStdHandle(STD_ERROR_HANDLE);
    const Wide text = wide(line);
    DWORD written;
    if (!WriteConsoleW(errors, text.text, (DWORD)wcslen(text.text), &written, NULL))
        WriteFile(errors, line, (DWORD)strlen(line), &written, NULL);
}

bool is_unheard(void) {
    HANDLE errors = GetStdHandle(STD_ERROR_HANDLE);
    DWORD mode;
    return GetFileType(errors) == FILE_TYPE_CHAR && !GetConsoleMode(errors, &mode);
}

/* What can still be committed stands for free memory and swap, and heeds a job's limit. */
Room room_in_memory(void) {
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    const size_t bytes = GlobalMemoryStatusEx(&memory)
                             ? least(memory.ullTotalPhys, memory.ullAvailPageFile)
                             : SIZE_MAX;
    return (Room){bytes, "the machine's free memory"};
}

Room room_for_data(void) {
    return (Room){SIZE_MAX, "no limit"};
}

Room room_for_addresses(void) {
    return room_for_data();
}

bool has_resource_limit(void) {
    return false;
}

/* Memory is committed when it is allocated, so the room already lacks these. */
size_t untouched_bytes(size_t sealed_bytes) {
    (void)sealed_bytes;
    return 0;
}

/* To lock memory, a program must first raise its least working set. */
size_t locked_bytes(void) {
    SIZE_T least_bytes = 0, most_bytes;
    GetProcessWorkingSetSize(GetCurrentProcess(), &least_bytes, &most_bytes);
    return least_bytes;
}
