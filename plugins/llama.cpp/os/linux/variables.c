#include <stdlib.h>

#include "os/launch.h"

const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}
