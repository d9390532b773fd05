/* The ways in. Any process may inherit the plug-in, so none of them does anything without a ggml.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#include "host.h"
#include "join.h"
#include "launch.h"
#include "libraries.h"
#include "messages.h"

#define EXPORT __attribute__((visibility("default")))

static const char *_Atomic said, *_Atomic unsaid;

/* llama-cpp-python can hide standard error while it loads a model, so a reason may have to wait. */
static void say_reason(void) {
    if (!unsaid || is_unheard()) return;
    const char *reason = atomic_exchange(&unsaid, NULL);
    if (reason && atomic_exchange(&said, reason) != reason) say("stepping aside: %s", reason);
}

/* Returns whether we joined. */
static bool report(const char *reason) {
    if (reason) unsaid = reason;
    say_reason();
    return !reason;
}

/* ---- From Python ---- */

/* Returns NULL, or why we step aside. */
EXPORT const char *lowgemm_join_ggml(void) {
    void *library = cpu_library();
    return library ? join(library) : STATIC_BUILD_REASON;
}

/* ---- GGML_BACKEND_PATH ---- */

/* The host skips a backend that scores 0. It may ask many times. */
EXPORT int ggml_backend_score(void) {
    return report(lowgemm_join_ggml());
}

static const char *get_name(Registration *registration) {
    (void)registration;
    return "lowgemm";
}

static size_t count_devices(Registration *registration) {
    (void)registration;
    return 0;
}

EXPORT Registration *ggml_backend_init(void) {
    static Registration ours = {.name = get_name, .device_count = count_devices};
    if (!ggml_backend_score()) return NULL;
    ours.api_version = host.layout.outline.api_version;
    return &ours;
}

/* ---- LD_PRELOAD ---- */

typedef Function (*Lookup)(Registration *, const char *);

static void join_if_cpu(Registration *registration) {
    void *library = library_at(registration);
    Function cpu = function_in(library, "ggml_backend_cpu_reg");
    if (cpu && ((Registration * (*)(void)) cpu)() == registration) report(join(library));
}

/* Stands in for ggml's own. Hosts call it before they load a model, however late they loaded ggml,
 * and llama.cpp again for every graph. */
EXPORT Function ggml_backend_reg_get_proc_address(Registration *registration, const char *name) {
    static _Thread_local const Registration *latest;
    static _Thread_local Lookup real;
    if (registration != latest || !real) {
        Function found = function_in(library_at(__builtin_return_address(0)), __func__);
        real = (Lookup)(found ? found : function_anywhere(__func__));
        latest = registration;
        join_if_cpu(registration);
    }
    say_reason();
    return real ? real(registration, name) : NULL;
}

/* Reading a program's whole file is too much to do to every process. */
static bool is_named_like_a_host(void) {
    const char *name = program_invocation_short_name;
    return !strncmp(name, "llama", strlen("llama")) ||
           !strncmp(name, "whisper", strlen("whisper")) || strstr(name, RPC_SERVER_NAME);
}

/* For programs that are linked with ggml, and may never look a function up. */
__attribute__((constructor)) static void join_at_start(void) {
    const int error = errno;
    void *library = library_at(dlsym(RTLD_DEFAULT, "ggml_backend_cpu_reg"));
    if (library)
        report(join(library));
    else if (is_named_like_a_host() && is_static_build("/proc/self/exe"))
        report(STATIC_BUILD_REASON);
    dlerror();
    errno = error;
}
