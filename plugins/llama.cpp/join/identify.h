/* Measures the host's layout. A result is NULL, or names the part that is not as in layouts.h. */
#ifndef LOWGEMM_LLAMA_IDENTIFY_H
#define LOWGEMM_LLAMA_IDENTIFY_H

#include "host/host.h"

/* Only reads, so it is safe in any host. Sets host.layout.outline. */
const char *measure_outline(void);

/* Has the host call made-up objects of that outline, and sets the rest of `host`'s layout. */
const char *measure_slots(void);

#endif
