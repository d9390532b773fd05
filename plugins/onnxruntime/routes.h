/* The two ways in which the runtime hands over a node. Both end in a Layer. */
#ifndef LOWGEMM_ORT_ROUTES_H
#define LOWGEMM_ORT_ROUTES_H

#include "settings.h"

/* As a kernel, the usual way: the runtime frees each node's originals before it offers the next. */
OrtStatus *register_kernel(OrtKernelRegistry *registry, Settings *settings);

/* Compiled: the only way to cover an Add too, or to see the weights when prepacking is off.
 * The originals of all such nodes are freed together, after the last is packed. */
OrtStatus *compile_graph(const OrtGraph *graph, Settings *settings, OrtNodeComputeInfo **compiled);
void release_compiled(OrtNodeComputeInfo *compiled);

#endif
