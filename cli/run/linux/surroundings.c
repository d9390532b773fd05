/* Paths and variables. */
#include <dirent.h>
#include <unistd.h>

#include "run/text.h"

char *own_path(void) {
    return real_path("/proc/self/exe");
}

char *real_path(const char *path) {
    return realpath(path, NULL);
}

char *absolute_path(const char *path) {
    if (*path == '/') return copy_text(path);
    char here[PATH_BYTES];
    if (!getcwd(here, sizeof here)) die("cannot find the current folder: %s", last_error());
    return joined(here, "/", path);
}

char *caches_folder(void) {
    if (*variable("XDG_CACHE_HOME") == '/') return copy_text(variable("XDG_CACHE_HOME"));
    if (!*variable("HOME")) die("HOME is not set, so name the cache's folder");
    return joined(variable("HOME"), "/", ".cache");
}

bool list_folder(const char *folder, void (*visit)(const char *name, void *argument),
                 void *argument) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0) return false;
    for (int i = 0; i < count; i++) {
        visit(entries[i]->d_name, argument);
        free(entries[i]);
    }
    free(entries);
    return true;
}

FILE *temporary_file(void) {
    return tmpfile();
}

bool are_errors_on_a_terminal(void) {
    return isatty(STDERR_FILENO);
}

void set_variable(const char *name, const char *value) {
    if (value ? setenv(name, value, 1) : unsetenv(name)) die("could not set %s", name);
}

/* Some hosts read only LD_PRELOAD, and Ollama only GGML_BACKEND_PATH. */
const char *set_loading_variables(const char *plug_in) {
    if (strchr(plug_in, ':')) die("the system cannot preload %s, whose path has a colon", plug_in);
    set_variable(RUN_VARIABLE, "1");
    const bool would_be_split = strchr(plug_in, ' ');
    char *folder = folder_of(plug_in);
    if (would_be_split) append_to_variable("LD_LIBRARY_PATH", folder);
    append_to_variable("LD_PRELOAD", would_be_split ? LLAMA_CPP_PLUG_IN : plug_in);
    free(folder);
    return plug_in;
}
