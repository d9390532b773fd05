/* A layer of experts as the Python extension needs it, beyond the public header. */
#ifndef LOWGEMM_EXPERTS_ROUTE_H
#define LOWGEMM_EXPERTS_ROUTE_H

#include "team.h"

/* lowgemm_route, with the same bits. It asks `should_stop` only between batches of rows. */
lowgemm_status lowgemm_controlled_route(const lowgemm_experts *experts, const lowgemm_input *x,
                                        const lowgemm_output *y, Control control);

#endif
