#include "base/numbers.h"

#include "base/errors.h"

const char *lowgemm_version(void) {
    return LOWGEMM_VERSION;
}

/* Each conversion is exact, so the float state does not matter. */
lowgemm_status lowgemm_to_floats(lowgemm_type type, const void *data, size_t count, float *values) {
    TRY(lowgemm_check_float_type("type", type));
    if (!count) return LOWGEMM_OK;
    TRY(check_pointer("data", data));
    TRY(check_pointer("values", values));
    for (size_t i = 0; i < count; i++) values[i] = load_number(data, i, type);
    return LOWGEMM_OK;
}
