#include "run/programs.h"

#include "os/cache_file.h"
#include "run/text.h"

#define BACKEND_VARIABLE "GGML_BACKEND_PATH"

/* Beside the command in a build folder, an archive or a wheel, and else among the libraries. */
char *find_plug_in(const char *name) {
    static const char *const places[] = {"/", "/" PROGRAMS_TO_LIBRARIES "/"};
    char *command = own_path(), *found = NULL;
    if (!command) return NULL;
    char *folder = folder_of(command);
    for (size_t i = 0; !found && i < COUNT(places); i++) {
        char *path = joined(folder, places[i], name);
        found = real_path(path);
        free(path);
    }
    free(folder);
    free(command);
    return found;
}

void offer_plug_in(void) {
    char *path = find_plug_in(LLAMA_CPP_PLUG_IN);
    if (!path) die(LLAMA_CPP_PLUG_IN " is neither beside this command nor among its libraries");
    const char *ours = set_loading_variables(path), *backend = variable(BACKEND_VARIABLE);
    if (!*backend || strstr(backend, LLAMA_CPP_PLUG_IN))
        set_variable(BACKEND_VARIABLE, ours);
    else if (log_level() > LOG_NOTHING)
        fputs("lowgemm: " BACKEND_VARIABLE
              " names another backend, and stays. Ollama, and any program on "
              "Windows, would need it to load the plug-in\n",
              stderr);
    free(path);
}

void withdraw_plug_in(void) {
    if (strstr(variable(BACKEND_VARIABLE), LLAMA_CPP_PLUG_IN)) set_variable(BACKEND_VARIABLE, NULL);
    set_variable(RUN_VARIABLE, NULL);
    char *preloaded = copy_text(variable("LD_PRELOAD"));
    set_variable("LD_PRELOAD", NULL);
    for (char *item = preloaded, *next; *item; item = next) {
        next = item + strcspn(item, ": ");
        if (*next) *next++ = '\0';
        if (*item && !strstr(item, LLAMA_CPP_PLUG_IN)) append_to_variable("LD_PRELOAD", item);
    }
    free(preloaded);
}

char *find_cache(const char *given) {
    const char *folder = given ? given : variable(CACHE_VARIABLE);
    const char *doubt = doubt_about_folder(folder);
    if (doubt) die("the cache cannot be in \"%s\": %s", folder, doubt);
    if (*folder) return absolute_path(folder);
    char *caches = caches_folder();
    char *usual = joined(caches, SEPARATOR, "lowgemm" SEPARATOR "packed");
    free(caches);
    return usual;
}

void offer_cache(const char *given) {
    char *folder = find_cache(given);
    set_variable(CACHE_VARIABLE, folder);
    free(folder);
}
