/* The way in by LD_PRELOAD, for Linux. Any process may inherit that, so it does nothing without a
 * ggml. */
#include <errno.h>
#include <string.h>

#include "host/host.h"
#include "join/entry.h"
#include "join/join.h"
#include "os/launch.h"
#include "os/libraries.h"
#include "os/process.h"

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
    report(NULL);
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
