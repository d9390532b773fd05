#include "os/libraries.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    size_t skip;
    char *path;
} Search;

static int copy_path(struct dl_phdr_info *library, size_t size, void *argument) {
    (void)size;
    Search *search = argument;
    if (search->skip-- > 0) return 0;
    search->path = strdup(library->dlpi_name);
    return 1;
}

/* A copy, since opening a library inside dl_iterate_phdr() can deadlock. NULL after the last. */
static char *path_at(size_t index) {
    Search search = {index, NULL};
    dl_iterate_phdr(copy_path, &search);
    return search.path;
}

static void *open_loaded(const char *path) {
    return dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
}

void *library_at(const void *address) {
    Dl_info place;
    return dladdr(address, &place) ? open_loaded(place.dli_fname) : NULL;
}

void *linked_cpu_library(void) {
    void *library = library_at(dlsym(RTLD_DEFAULT, "ggml_backend_cpu_reg"));
    dlerror(); /* or the program would find it */
    return library;
}

static bool is_ours(const void *address) {
    static const char anchor = 0;
    Dl_info ours, other;
    return dladdr(&anchor, &ours) && dladdr(address, &other) && ours.dli_fbase == other.dli_fbase;
}

Function function_in(void *library, const char *name) {
    Word found = {library ? dlsym(library, name) : NULL};
    return found.pointer && !is_ours(found.pointer) ? found.function : NULL;
}

Function function_anywhere(const char *name) {
    Function found = NULL;
    char *path;
    for (size_t i = 0; !found && (path = path_at(i)); i++) {
        void *library = open_loaded(path);
        found = function_in(library, name);
        if (library && !found) dlclose(library);
        free(path);
    }
    return found;
}

static const char *file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool has_backend_beside_cpu(void) {
    bool found = false;
    char *path;
    for (size_t i = 0; !found && (path = path_at(i)); i++) {
        const char *name = file_name(path);
        found = strstr(name, "ggml-") && !strstr(name, "ggml-base") && !strstr(name, "ggml-cpu") &&
                !strstr(name, "ggml-lowgemm");
        free(path);
    }
    return found;
}

/* A host with a backend for each kind of CPU loads them all to ask their scores, and C++ can keep
 * the losers from being unloaded. */
void *cpu_library(void) {
    void *best = NULL;
    int best_score = 0;
    char *path;
    for (size_t i = 0; (path = path_at(i)); i++) {
        void *library = strstr(file_name(path), "ggml-cpu") ? open_loaded(path) : NULL;
        free(path);
        if (!library) continue;
        int (*ask_score)(void) = (int (*)(void))function_in(library, "ggml_backend_score");
        int score = ask_score ? ask_score() : 1;
        if (score <= best_score) continue;
        best = library;
        best_score = score;
    }
    return best;
}
