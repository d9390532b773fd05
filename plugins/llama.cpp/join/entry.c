/* The ways in. Any process may inherit the plug-in, so none of them does anything without a ggml.
 */
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#include "host/host.h"
#include "join/join.h"
#include "os/launch.h"
#include "os/libraries.h"
#include "os/messages.h"
#include "os/process.h"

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
EXPORT const char *lowgemm_join_ggml(bool *is_first) {
    void *library = cpu_library();
    return library ? join(library, is_first) : STATIC_BUILD_REASON;
}

/* ---- GGML_BACKEND_PATH ---- */

/* The host skips a backend that scores 0. It may ask many times. */
EXPORT int ggml_backend_score(void) {
    return report(lowgemm_join_ggml(NULL));
}

static const char *get_name(ggml_backend_reg *registration) {
    (void)registration;
    return "lowgemm";
}

static size_t count_devices(ggml_backend_reg *registration) {
    (void)registration;
    return 0;
}

EXPORT ggml_backend_reg *ggml_backend_init(void) {
    static ggml_backend_reg ours = {.name = get_name, .device_count = count_devices};
    if (!ggml_backend_score()) return NULL;
    ours.api_version = host.layout.outline.api_version;
    return &ours;
}

/* ---- LD_PRELOAD ---- */

/* These stand in for ggml's own. Hosts call one before they load a model or make a backend, however
 * late they loaded ggml, and llama.cpp calls the first again for every graph. */

typedef struct {
    const void *object;
    Function real;
} Latest;

/* The CPU's registration and device lie in its library. */
static Function pass_by(Latest *latest, const void *object, const void *caller, const char *name) {
    if (object != latest->object || !latest->real) {
        Function real = function_in(library_at(caller), name);
        *latest = (Latest){object, real ? real : function_anywhere(name)};
        void *library = library_at(object);
        const Word cpu = {.function = function_in(library, "ggml_backend_cpu_reg")};
        if (cpu.pointer && library_at(cpu.pointer) == library) report(join(library, NULL));
    }
    say_reason();
    return latest->real;
}

typedef Function (*Lookup)(ggml_backend_reg *, const char *);
typedef ggml_backend *(*Init)(ggml_backend_device *, const char *);

EXPORT Function ggml_backend_reg_get_proc_address(ggml_backend_reg *reg, const char *name) {
    static _Thread_local Latest latest;
    const Lookup real = (Lookup)pass_by(&latest, reg, __builtin_return_address(0), __func__);
    return real ? real(reg, name) : NULL;
}

EXPORT ggml_backend *ggml_backend_dev_init(ggml_backend_device *device, const char *options) {
    Latest latest = {0};
    const Init real = (Init)pass_by(&latest, device, __builtin_return_address(0), __func__);
    return real ? real(device, options) : NULL;
}

/* Reading a program's whole file is too much to do to every process. */
static bool is_named_like_a_host(void) {
    const char *name = program_name();
    return !strncmp(name, "llama", strlen("llama")) ||
           !strncmp(name, "whisper", strlen("whisper")) || strstr(name, RPC_SERVER_NAME);
}

/* For programs that are linked with ggml, and may never look a function up. */
__attribute__((constructor)) static void join_at_start(void) {
    const int error = errno;
    void *library = linked_cpu_library();
    if (library)
        report(join(library, NULL));
    else if (is_named_like_a_host() && is_static_build(program_path()))
        report(STATIC_BUILD_REASON);
    errno = error;
}
