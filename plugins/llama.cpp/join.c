#include "join.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "buffer.h"
#include "child.h"
#include "first_use.h"
#include "graphs.h"
#include "hooks.h"
#include "identify.h"
#include "launch.h"
#include "messages.h"
#include "precedence.h"
#include "process.h"
#include "proof.h"
#include "summary.h"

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

/* The host hands its loader a copy of the list, which it makes once. */
static bool loader_sees_us(void) {
    BufferType **(*list)(Device *) =
        (BufferType * *(*)(Device *)) offered_by_host("ggml_backend_dev_get_extra_bufts");
    for (BufferType **type = list ? list(host.device) : NULL; type && *type; type++)
        if (*type == our_buffer_type) return true;
    return false;
}

static const char *prove_enlisted(const Results *hosts) {
    static Results ours;
    if (!run_proof(our_buffer_type, &ours) || summary_begin() != PROOF_NODES)
        return "the host did not give us the nodes of a small test";
    const char *operation = first_difference(&ours, hosts);
    if (operation) return because("in a small test, our %s differs from the host's", operation);
    return loader_sees_us() ? NULL : "the plug-in must be loaded before the first model";
}

/* Stays in the host's list only if all goes well. */
static const char *enlist_and_prove(void) {
    static Results hosts;
    if (!run_proof(ggml.backend_cpu_buffer_type(), &hosts)) return "the host failed a small test";
    lay_out_buffer_type(&our_extension);
    if (!enlist()) return "there is no memory";
    const char *reason = prove_enlisted(&hosts);
    if (reason) {
        withdraw();
        return reason;
    }
    first_use_begin();
    watch_graphs_and_buffers();
    return NULL;
}

static const char *measure_and_prove(void) {
    const char *part = measure_slots();
    return part ? because_of_layout(part) : enlist_and_prove();
}

static const char *join_unknown_host(void) {
    if (getenv(RUN_VARIABLE)) {
        const char *reason = try_in_child(measure_and_prove);
        return reason ? reason : measure_and_prove();
    }
    const Outline *outline = &host.layout.outline;
    return because("the host's layout is unknown (API %d, with %d and %d methods); "
                   "`lowgemm run -- PROGRAM` tests it in a child process, and uses it if it passes",
                   outline->api_version, outline->type_methods, outline->buffer_methods);
}

static const char *join_first_host(void *library) {
    const char *tier, *missing, *part;
    if (lowgemm_isa(&tier) != LOWGEMM_OK) return because("%s", lowgemm_last_error());
    if ((missing = bind_host(library)))
        return because("the host's ggml shows no %s: it is too old, or hides its symbols", missing);
    if ((part = measure_outline(library))) return because_of_layout(part);
    if (is_listed()) return NULL;

    host.packing_threads = 1;
    if (lowgemm_default_threads(&host.packing_threads) != LOWGEMM_OK)
        say("packing on one thread: %s", lowgemm_last_error());
    host.is_limited = has_resource_limit();
    if (host.is_limited) host.packing_threads = 1; /* a thread's stack counts against it */
    if (!is_known(sizeof(Outline))) return join_unknown_host();
    if ((part = measure_slots())) return because_of_layout(part);
    return is_known(sizeof(Layout)) ? enlist_and_prove() : join_unknown_host();
}

const char *join(void *library) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static const void *first;
    static const char *reason;
    pthread_mutex_lock(&mutex);
    if (!first) {
        first = library;
        reason = join_first_host(library);
    }
    pthread_mutex_unlock(&mutex);
    return library == first ? reason
                            : "this process has a second ggml, and we serve only its first";
}
