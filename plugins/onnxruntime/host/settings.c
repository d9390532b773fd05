#include "host/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* The runtime files a provider's options among the session's, under its name in lower case. */
#define OPTION_PREFIX "ep.lowgemmexecutionprovider."

static const char *const compute_names[] = {
    [LOWGEMM_COMPUTE_INT8] = "int8", [LOWGEMM_COMPUTE_INT8_ROW] = "int8_row",
    [LOWGEMM_COMPUTE_LUT] = "lut",   [LOWGEMM_COMPUTE_INT16] = "int16",
    [LOWGEMM_COMPUTE_FP32] = "fp32",
};

const char *compute_name(lowgemm_compute compute) {
    return compute_names[compute];
}

static bool spells(const char *text, const char *lower_case) {
    for (; *text; text++, lower_case++)
        if (tolower((unsigned char)*text) != *lower_case) return false;
    return !*lower_case;
}

static OrtStatus *set_compute(Settings *settings, const char *value) {
    for (size_t i = 0; i < sizeof compute_names / sizeof *compute_names; i++) {
        if (!spells(value, compute_names[i])) continue;
        settings->override = true;
        settings->compute = (lowgemm_compute)i;
        settings->warn_of_refusal = true;
        settings->suggest_compute = false;
        return NULL;
    }
    return fail("compute: expected int8, int8_row, lut, int16 or fp32, got '%s'", value);
}

static OrtStatus *set_flag(bool *flag, const char *name, const char *value) {
    *flag = spells(value, "1") || spells(value, "true");
    if (*flag || spells(value, "0") || spells(value, "false")) return NULL;
    return fail("%s: expected 0 or 1, got '%s'", name, value);
}

static OrtStatus *set_log_level(Settings *settings, const char *value) {
    if (value[0] < '0' || value[0] > '4' || value[1])
        return fail("log_severity_level: expected 0 to 4, got '%s'", value);
    settings->log.wanted = (OrtLoggingLevel)(value[0] - '0');
    return NULL;
}

static OrtStatus *set_option(Settings *settings, const char *name, const char *value) {
    if (spells(name, "compute")) return set_compute(settings, value);
    if (spells(name, "fold_add")) return set_flag(&settings->fold_add, name, value);
    if (spells(name, "take_qdq")) return set_flag(&settings->qdq.enabled, name, value);
    if (spells(name, "log_severity_level")) return set_log_level(settings, value);
    return fail("expected the option compute, fold_add, take_qdq or log_severity_level, got '%s'",
                name);
}

static bool is_on(const OrtKeyValuePairs *entries, const char *key) {
    const char *value = ort->GetKeyValue(entries, key);
    return value && !strcmp(value, "1");
}

static bool read_number(const OrtKeyValuePairs *entries, const char *key, int64_t *number) {
    const char *value = ort->GetKeyValue(entries, key);
    char *end = NULL;
    if (value) *number = strtoll(value, &end, 10);
    return !value || (end != value && !*end);
}

/* With a value that is unknown here, the runtime keeps the nodes, and runs them or objects. */
static void read_qdq_options(const OrtKeyValuePairs *entries, Settings *settings) {
    int64_t level = 4, block = 0;
    settings->qdq.enabled &=
        !is_on(entries, "session.disable_quant_qdq") &&
        read_number(entries, "session.qdq_matmulnbits_accuracy_level", &level) &&
        read_number(entries, "session.qdq_matmulnbits_block_size", &block) && level >= 0 &&
        level <= 4 && (block == 0 || block == -1 || is_block_size(block));
    settings->qdq.level = level;
    settings->qdq.block_size = block;
}

static OrtStatus *apply(const OrtKeyValuePairs *entries, Settings *settings) {
    settings->prepacking = !is_on(entries, "session.disable_prepacking");
    settings->override = is_on(entries, "mlas.use_lut_gemm");
    settings->qdq.enabled = true;

    const char *const *keys = NULL, *const *values = NULL;
    size_t count = 0, prefix = strlen(OPTION_PREFIX);
    ort->GetKeyValuePairs(entries, &keys, &values, &count);
    for (size_t i = 0; i < count; i++)
        if (!strncmp(keys[i], OPTION_PREFIX, prefix))
            TRY(set_option(settings, keys[i] + prefix, values[i]));

    read_qdq_options(entries, settings);

    /* At 2 the runtime merges equal nodes again after they are claimed, which could give a product
     * with a folded Add a second reader. */
    const char *loops = ort->GetKeyValue(entries, "session.graph_optimizations_loop_level");
    if (loops && strcmp(loops, "0") != 0 && strcmp(loops, "1") != 0) settings->fold_add = false;
    return NULL;
}

OrtStatus *read_settings(const OrtSessionOptions *options, const OrtLogger *logger,
                         Settings *settings) {
    OrtLoggingLevel level = ORT_LOGGING_LEVEL_WARNING;
    TRY(ort->Logger_GetLoggingSeverityLevel(logger, &level));
    *settings = (Settings){.log = {logger, level, level},
                           .compute = LOWGEMM_COMPUTE_LUT,
                           .suggest_compute = true,
                           .fold_add = true};
    if (lowgemm_pool_threads(&settings->threads)) return fail("%s", lowgemm_last_error());

    OrtKeyValuePairs *entries = NULL;
    TRY(ort->GetSessionOptionsConfigEntries(options, &entries));
    OrtStatus *status = apply(entries, settings);
    ort->ReleaseKeyValuePairs(entries);
    return status;
}
