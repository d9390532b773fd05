#include "precedence.h"

#include <stdlib.h>
#include <string.h>

#include "buffer.h"
#include "libraries.h"
#include "messages.h"

static const char *matrix_unit;
static ExtraTypes hosts_own;

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static bool user_puts_us_first(void) {
    const char *value = variable("LOWGEMM_FIRST");
    if (*value && strcmp(value, "0") != 0 && strcmp(value, "1") != 0)
        say("ignoring LOWGEMM_FIRST: expected 0 or 1, got \"%s\"", value);
    return !strcmp(value, "1");
}

static bool host_has_feature(const char *name) {
    const Feature *(*list)(Registration *) =
        (const Feature *(*)(Registration *))offered_by_host("ggml_backend_get_features");
    for (const Feature *feature = list ? list(host.registration) : NULL; feature && feature->name;
         feature++)
        if (!strcmp(feature->name, name)) return true;
    return false;
}

/* The host lists AMX only where the CPU has it, but KleidiAI on any Arm CPU. */
static bool uses_a_matrix_unit(const char *name) {
    return !strcmp(name, "AMX") || (!strcmp(name, "CPU_KLEIDIAI") && host_has_feature("SME") &&
                                    strcmp(variable("GGML_KLEIDIAI_SME"), "0") != 0);
}

bool is_listed(void) {
    for (BufferType **type = host.extra_types->begin; type < host.extra_types->end; type++)
        if (*type && !strcmp(ggml.backend_buft_name(*type), BUFFER_TYPE_NAME)) return true;
    return false;
}

bool enlist(void) {
    hosts_own = *host.extra_types;
    const size_t count = hosts_own.end - hosts_own.begin;
    const bool first = user_puts_us_first();
    size_t place = 0;
    for (size_t i = 0; !first && i < count; i++) {
        const char *name = hosts_own.begin[i] ? ggml.backend_buft_name(hosts_own.begin[i]) : "";
        if (!uses_a_matrix_unit(name)) continue;
        matrix_unit = name;
        place = i + 1;
    }
    BufferType **list = calloc(count + 1, sizeof(BufferType *));
    if (!list) return false;
    for (size_t i = 0; i < count; i++) list[i + (i >= place)] = hosts_own.begin[i];
    list[place] = our_buffer_type;
    *host.extra_types = (ExtraTypes){list, list + count + 1, list + count + 1};
    return true;
}

void withdraw(void) {
    BufferType **list = host.extra_types->begin;
    *host.extra_types = hosts_own;
    free(list);
}

const char *matrix_unit_ahead(void) {
    return matrix_unit;
}

/* The list of devices is in another of the host's libraries. Ollama hides it. */
const char *gpu_ahead(void) {
    size_t (*count)(void) = (size_t(*)(void))function_anywhere("ggml_backend_dev_count");
    Device *(*device_at)(size_t) = (Device * (*)(size_t)) function_anywhere("ggml_backend_dev_get");
    for (size_t i = 0; count && device_at && i < count(); i++)
        if (is_gpu_kind(ggml.backend_dev_type(device_at(i)), host.layout.outline.api_version))
            return ggml.backend_dev_name(device_at(i));
    return NULL;
}
