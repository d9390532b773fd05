/* The ways in that every system has: a binding's call, and ggml's own loading of a backend. */
#include "join/entry.h"

#include <stdatomic.h>

#include "host/host.h"
#include "join/join.h"
#include "os/launch.h"
#include "os/libraries.h"
#include "os/messages.h"
#include "os/process.h"

/* llama-cpp-python can hide standard error while it loads a model, so a reason may have to wait. */
bool report(const char *reason) {
    static const char *_Atomic said, *_Atomic unsaid;
    if (reason) unsaid = reason;
    const char *waiting = unsaid && !is_unheard() ? atomic_exchange(&unsaid, NULL) : NULL;
    if (waiting && atomic_exchange(&said, waiting) != waiting) say("stepping aside: %s", waiting);
    return !reason;
}

/* ---- From a binding ---- */

#define NO_GGML_REASON "no ggml has loaded its CPU backend yet, or it is linked in statically"

/* For lowgemm.llama_cpp. Returns NULL, or why we step aside. */
EXPORT const char *lowgemm_join_ggml(bool *is_first) {
    void *library = cpu_library();
    if (!library) return NO_GGML_REASON;
    const char *reason = join(library, is_first);
    if (!reason && *is_first && has_several_ggmls()) report(SECOND_GGML_REASON);
    return reason;
}

/* Returns 1 if we are on, and otherwise says why not. */
EXPORT int lowgemm_enable(void) {
    return report(lowgemm_join_ggml(&(bool){false}));
}

/* ---- GGML_BACKEND_PATH ---- */

/* The host skips a backend that scores 0. It may ask many times. */
EXPORT int ggml_backend_score(void) {
    void *library = cpu_library();
    return report(library ? join(library, NULL) : STATIC_BUILD_REASON);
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
