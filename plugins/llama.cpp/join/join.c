#include "join/join.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "join/hooks.h"
#include "join/identify.h"
#include "join/proof.h"
#include "os/child.h"
#include "os/launch.h"
#include "os/process.h"
#include "weights/buffer.h"

PRINTS(1) static const char *because(const char *format, ...) {
    static char reason[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    return reason;
}

static const char *because_of_layout(const char *part) {
    return because("the layout of the host's %s is unknown; a newer lowgemm may know it", part);
}

/* Compares the first `bytes` of the host's layout. */
static bool is_known(size_t bytes) {
    for (size_t i = 0; i < COUNT(KNOWN_LAYOUTS); i++)
        if (!memcmp(&KNOWN_LAYOUTS[i], &host.layout, bytes)) return true;
    return false;
}

/* Nothing of the host's is changed before this has passed. */
static const char *prove(void) {
    lay_out_buffer_type();
    const char *operation = NULL, *failure = run_proof(&operation);
    return failure && operation ? because("in a small test of %s, %s", operation, failure)
                                : failure;
}

static const char *measure_and_prove(void) {
    const char *part = measure_slots();
    return part ? because_of_layout(part) : prove();
}

static const char *test_unknown_host(void) {
    const char *advice;
    Trial *try_in_child = child_trial(&advice);
    if (try_in_child) {
        const char *reason = try_in_child(measure_and_prove);
        return reason ? reason : measure_and_prove();
    }
    const Outline *outline = &host.layout.outline;
    return because("the host's layout is unknown (API %d, with %d and %d methods); %s",
                   outline->api_version, outline->type_methods, outline->buffer_methods, advice);
}

static const char *test_host(void) {
    if (!is_known(sizeof(Outline))) return test_unknown_host();
    const char *part = measure_slots();
    if (part) return because_of_layout(part);
    return is_known(sizeof(Layout)) ? prove() : test_unknown_host();
}

static void tell_kind_of_host(void) {
    if (is_ollama(program_path()))
        host.kind = OLLAMA;
    else if (strstr(program_name(), RPC_SERVER_NAME) ||
             program_holds(program_path(), "ggml_backend_rpc_start_server"))
        host.kind = RPC_WORKER;
}

static const char *join_first_host(void *library, bool *is_first) {
    const char *tier, *missing, *part, *reason;
    if (lowgemm_isa(&tier) != LOWGEMM_OK) return because("%s", lowgemm_last_error());
    if ((missing = bind_host(library)))
        return because("the host's ggml shows no %s: it is too old, or hides its symbols", missing);
    if ((part = measure_outline())) return because_of_layout(part);
    if (is_hooked()) return NULL;

    host.packing_threads = 1;
    if (lowgemm_default_threads(&host.packing_threads) != LOWGEMM_OK)
        say("packing on one thread: %s", lowgemm_last_error());
    host.is_limited = has_resource_limit();
    if (host.is_limited) host.packing_threads = 1; /* a thread's stack counts against it */
    if ((reason = test_host())) return reason;
    tell_kind_of_host();
    hook_host();
    if (is_first) *is_first = true;
    return NULL;
}

const char *join(void *library, bool *is_first) {
    static Mutex mutex = UNLOCKED;
    static const void *first;
    static const char *reason;
    lock(&mutex);
    if (!first) {
        first = library;
        reason = join_first_host(library, is_first);
    }
    unlock(&mutex);
    return library == first ? reason : SECOND_GGML_REASON;
}
