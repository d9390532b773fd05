#include "os/libraries.h"

#include <stdlib.h>
#include <string.h>

#include "os/files.h"

Function function_anywhere(const char *name) {
    Function found = NULL;
    char *path;
    for (size_t i = 0; !found && (path = library_path_at(i)); i++) {
        void *library = open_loaded(path);
        found = function_in(library, name);
        if (library && !found) close_library(library);
        free(path);
    }
    return found;
}

bool has_backend_beside_cpu(void) {
    bool found = false;
    char *path;
    for (size_t i = 0; !found && (path = library_path_at(i)); i++) {
        const char *name = file_name(path);
        found = strstr(name, "ggml-") && !strstr(name, "ggml-base") && !strstr(name, "ggml-cpu") &&
                !strstr(name, "ggml-lowgemm");
        free(path);
    }
    return found;
}

bool has_several_ggmls(void) {
    size_t count = 0;
    char *path;
    for (size_t i = 0; (path = library_path_at(i)); i++) {
        count += strstr(file_name(path), "ggml-base") != NULL;
        free(path);
    }
    return count > 1;
}

/* A host with a backend for each kind of CPU loads them all to ask their scores, and C++ can keep
 * the losers from being unloaded. */
void *cpu_library(void) {
    void *best = NULL;
    int best_score = 0;
    char *path;
    for (size_t i = 0; (path = library_path_at(i)); i++) {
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
