#include "os/child.h"

#include <stddef.h>

Trial *child_trial(const char **advice) {
    *advice = "Windows cannot copy a process to test it in, but a newer lowgemm may know it";
    return NULL;
}
