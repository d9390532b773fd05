/* Paths and variables. */
#include "os/windows/wide.h"
#include "run/text.h"

char *own_path(void) {
    char *path = module_path(NULL), *real = path ? real_path(path) : NULL;
    free(path);
    return real;
}

/* A package manager may have put a link on the PATH. */
char *real_path(const char *path) {
    File file = open_to_read(path);
    if (!file) return NULL;
    Wide real;
    const DWORD length = GetFinalPathNameByHandleW(file, real.text, PATH_BYTES, 0);
    close_file(file);
    const size_t prefix = wcslen(L"\\\\?\\");
    const bool has_drive =
        length > prefix + 1 && length < PATH_BYTES && real.text[prefix + 1] == ':';
    return has_drive ? narrow_copy(real.text + prefix) : absolute_path(path);
}

char *absolute_path(const char *path) {
    Wide full;
    const DWORD length = GetFullPathNameW(wide(path).text, PATH_BYTES, full.text, NULL);
    if (!length || length >= PATH_BYTES) die("cannot find the whole path of %s", path);
    return narrow_copy(full.text);
}

char *caches_folder(void) {
    if (!*variable("LOCALAPPDATA")) die("LOCALAPPDATA is not set, so name the cache's folder");
    return copy_text(variable("LOCALAPPDATA"));
}

bool list_folder(const char *folder, void (*visit)(const char *name, void *argument),
                 void *argument) {
    char *pattern = joined(folder, SEPARATOR, "*");
    WIN32_FIND_DATAW entry;
    HANDLE search = FindFirstFileW(wide(pattern).text, &entry);
    free(pattern);
    if (search == INVALID_HANDLE_VALUE) return GetLastError() == ERROR_FILE_NOT_FOUND;
    do {
        char *name = narrow_copy(entry.cFileName);
        if (name) visit(name, argument);
        free(name);
    } while (FindNextFileW(search, &entry));
    FindClose(search);
    return true;
}

/* tmpfile() would write to the drive's root. */
FILE *temporary_file(void) {
    wchar_t folder[MAX_PATH + 1], path[MAX_PATH];
    if (!GetTempPathW(COUNT(folder), folder) || !GetTempFileNameW(folder, L"low", 0, path))
        return NULL;
    return _wfopen(path, L"w+bD");
}

bool are_errors_on_a_terminal(void) {
    DWORD mode;
    return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode);
}

void set_variable(const char *name, const char *value) {
    wchar_t *text = value ? wide_copy(value) : NULL;
    if (!SetEnvironmentVariableW(wide(name).text, text) && value) die("could not set %s", name);
    free(text);
}

/* A host reads the variable in its code page, which may lack the letters of our folder. */
const char *set_loading_variables(const char *plug_in) {
    const char *letter = plug_in;
    while (*letter && (unsigned char)*letter < 128) letter++;
    if (!*letter) return plug_in;
    char *folder = folder_of(plug_in);
    if (strchr(folder, ';')) die("the system cannot search %s, whose path has a semicolon", folder);
    append_to_variable("PATH", folder);
    free(folder);
    return LLAMA_CPP_PLUG_IN;
}
