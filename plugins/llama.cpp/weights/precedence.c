#include "weights/precedence.h"

#include <stdlib.h>
#include <string.h>

#include "os/libraries.h"
#include "os/messages.h"
#include "weights/buffer.h"

static const char *_Atomic matrix_unit;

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
    const ggml_backend_feature *(*list)(ggml_backend_reg *) =
        (const ggml_backend_feature *(*)(ggml_backend_reg *))offered_by_host(
            "ggml_backend_get_features");
    for (const ggml_backend_feature *feature = list ? list(host.registration) : NULL;
         feature && feature->name; feature++)
        if (!strcmp(feature->name, name)) return true;
    return false;
}

/* The host lists AMX only where the CPU has it, but KleidiAI on any Arm CPU. */
static bool uses_a_matrix_unit(const char *name) {
    return !strcmp(name, "AMX") || (!strcmp(name, "CPU_KLEIDIAI") && host_has_feature("SME") &&
                                    strcmp(variable("GGML_KLEIDIAI_SME"), "0") != 0);
}

static ExtraTypes insert_ours(ExtraTypes hosts) {
    const bool first = user_puts_us_first();
    size_t count = 0, place = 0;
    for (; hosts && hosts[count]; count++) {
        const char *name = ggml.backend_buft_name(hosts[count]);
        if (first || !uses_a_matrix_unit(name)) continue;
        matrix_unit = name;
        place = count + 1;
    }
    ExtraTypes list = allocate(count + 2, sizeof(ggml_backend_buffer_type *));
    for (size_t i = 0; i < count; i++) list[i + (i >= place)] = hosts[i];
    list[place] = our_buffer_type;
    return list;
}

ExtraTypes extra_types_with_ours(ExtraTypes hosts) {
    static Mutex mutex = UNLOCKED;
    static ExtraTypes list;
    lock(&mutex);
    if (!list) list = insert_ours(hosts);
    unlock(&mutex);
    return list;
}

const char *matrix_unit_ahead(void) {
    return matrix_unit;
}

/* The list of devices is in another of the host's libraries. Ollama hides it. */
const char *gpu_ahead(void) {
    size_t (*count)(void) = (size_t(*)(void))function_anywhere("ggml_backend_dev_count");
    ggml_backend_device *(*device_at)(size_t) =
        (ggml_backend_device * (*)(size_t)) function_anywhere("ggml_backend_dev_get");
    for (size_t i = 0; count && device_at && i < count(); i++)
        if (is_gpu_kind(ggml.backend_dev_type(device_at(i)), host.layout.outline.api_version))
            return ggml.backend_dev_name(device_at(i));
    return NULL;
}
