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

/* A copy, since opening a library inside dl_iterate_phdr() can deadlock. */
char *library_path_at(size_t index) {
    Search search = {index, NULL};
    dl_iterate_phdr(copy_path, &search);
    return search.path;
}

void *open_loaded(const char *path) {
    return dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
}

void close_library(void *library) {
    dlclose(library);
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
