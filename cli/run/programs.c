#include "run/programs.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/system.h"
#include "os/cache_file.h"
#include "os/launch.h"

enum { CANNOT_RUN = 126, NOT_FOUND = 127 };

static char *joined(const char *first, const char *between, const char *last) {
    const size_t size = strlen(first) + strlen(between) + strlen(last) + 1;
    char *text = allocate(size, 1);
    snprintf(text, size, "%s%s%s", first, between, last);
    return text;
}

/* Beside the command in a build folder or a wheel, and among the libraries once it is installed. */
char *find_plug_in(const char *name) {
    static const char *const places[] = {"/", "/" PROGRAMS_TO_LIBRARIES "/"};
    char *folder = realpath("/proc/self/exe", NULL), *found = NULL;
    if (!folder) return NULL;
    *strrchr(folder, '/') = '\0';
    for (size_t i = 0; !found && i < COUNT(places); i++) {
        char *path = joined(folder, places[i], name);
        found = realpath(path, NULL);
        free(path);
    }
    free(folder);
    return found;
}

static _Noreturn void cannot_run(const char *name, int error) {
    fprintf(stderr, "lowgemm: cannot run \"%s\": %s\n", name, strerror(error));
    exit(error == ENOENT ? NOT_FOUND : CANNOT_RUN);
}

char *find_program(const char *name) {
    if (strchr(name, '/')) return joined(name, "", "");
    const char *search = getenv("PATH");
    char *folders = joined(search ? search : "/bin:/usr/bin", "", ""), *rest = folders,
         *found = NULL;
    int error = ENOENT;
    for (const char *folder; !found && (folder = strsep(&rest, ":"));) {
        char *path = joined(*folder ? folder : ".", "/", name);
        struct stat file;
        const bool exists = !stat(path, &file) && S_ISREG(file.st_mode);
        if (exists) error = EACCES;
        if (exists && !access(path, X_OK))
            found = path;
        else
            free(path);
    }
    free(folders);
    if (!found) cannot_run(name, error);
    return found;
}

static void set_variable(const char *name, const char *value) {
    if (setenv(name, value, 1)) die("could not set %s", name);
}

static void append_to_variable(const char *name, const char *item) {
    const char *old = getenv(name);
    char *list = old && *old ? joined(old, ":", item) : joined(item, "", "");
    set_variable(name, list);
    free(list);
}

/* Some hosts read only LD_PRELOAD, and Ollama only GGML_BACKEND_PATH. */
void offer_plug_in(void) {
    char *path = find_plug_in(LLAMA_CPP_PLUG_IN);
    if (!path) die(LLAMA_CPP_PLUG_IN " is neither beside this command nor among its libraries");
    if (strchr(path, ':')) die("the system cannot preload %s, whose path has a colon", path);
    set_variable(RUN_VARIABLE, "1");
    const char *backend = getenv("GGML_BACKEND_PATH");
    if (!backend || !*backend || strstr(backend, LLAMA_CPP_PLUG_IN))
        set_variable("GGML_BACKEND_PATH", path);
    else if (log_level() > LOG_NOTHING)
        fputs(
            "lowgemm: GGML_BACKEND_PATH names another backend, and stays. Ollama would need it to "
            "load the plug-in\n",
            stderr);
    if (strchr(path, ' ')) { /* LD_PRELOAD would split the path there */
        *strrchr(path, '/') = '\0';
        append_to_variable("LD_LIBRARY_PATH", path);
        append_to_variable("LD_PRELOAD", LLAMA_CPP_PLUG_IN);
    } else {
        append_to_variable("LD_PRELOAD", path);
    }
    free(path);
}

static char *usual_cache(void) {
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (caches && *caches == '/') return joined(caches, "/", "lowgemm/packed");
    if (!home || !*home) die("HOME is not set, so name the cache's folder");
    return joined(home, "/.cache/", "lowgemm/packed");
}

char *find_cache(const char *given) {
    const char *folder = given ? given : getenv(CACHE_VARIABLE);
    if (!folder || !*folder) return usual_cache();
    const char *doubt = doubt_about_folder(folder);
    if (doubt) die("the cache cannot be in \"%s\": %s", folder, doubt);
    if (*folder == '/') return joined(folder, "", "");
    char here[PATH_MAX];
    if (!getcwd(here, sizeof here)) die("cannot find the current folder: %s", strerror(errno));
    return joined(here, "/", folder);
}

void offer_cache(const char *given) {
    char *folder = find_cache(given);
    set_variable(CACHE_VARIABLE, folder);
    free(folder);
}

/* With OMP_PROC_BIND, our OpenMP runtime ties this thread to one core before main() starts, and the
 * next program would inherit that. This runs earlier still. */
static cpu_set_t first_cpus[8];

static void note_cpus(void) {
    sched_getaffinity(0, sizeof first_cpus, first_cpus);
}

__attribute__((section(".preinit_array"), used)) static void (*before_libraries)(void) = note_cpus;

void become(const char *path, char **arguments) {
    if (CPU_COUNT_S(sizeof first_cpus, first_cpus))
        sched_setaffinity(0, sizeof first_cpus, first_cpus);
    execv(path, arguments);
    cannot_run(*arguments, errno);
}
