#include "weights/precedence.h"

#include <stdlib.h>
#include <string.h>

#include "os/launch.h"
#include "os/libraries.h"
#include "os/messages.h"
#include "weights/buffer.h"

static const char *_Atomic matrix_unit;

static bool user_puts_us_first(void) {
    const char *value = variable("LOWGEMM_FIRST");
    if (!strcmp(value, "1")) return true;
    if (*value && strcmp(value, "0") != 0)
        say("ignoring LOWGEMM_FIRST: expected 0 or 1, got \"%s\"", value);
    return false;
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

typedef struct {
    size_t count;
    ggml_backend_device *(*at)(size_t);
} Devices;

/* The list is in another of the host's libraries. Ollama hides it. */
static Devices find_devices(void) {
    size_t (*count)(void) = (size_t(*)(void))function_anywhere("ggml_backend_dev_count");
    ggml_backend_device *(*at)(size_t) =
        (ggml_backend_device * (*)(size_t)) function_anywhere("ggml_backend_dev_get");
    return (Devices){count && at ? count() : 0, at};
}

const char *gpu_ahead(void) {
    const Devices devices = find_devices();
    for (size_t i = 0; i < devices.count; i++)
        if (is_gpu_kind(ggml.backend_dev_type(devices.at(i)), host.layout.outline.api_version))
            return ggml.backend_dev_name(devices.at(i));
    return NULL;
}

/* A list without our host's CPU is a second ggml's, whose tables may be laid out otherwise. */
ggml_backend_device *device_named(const char *name) {
    const Devices devices = find_devices();
    bool is_our_hosts = false;
    for (size_t i = 0; i < devices.count; i++) is_our_hosts |= devices.at(i) == host.device;
    for (size_t i = 0; is_our_hosts && i < devices.count; i++)
        if (!strcmp(ggml.backend_dev_name(devices.at(i)), name)) return devices.at(i);
    return NULL;
}
