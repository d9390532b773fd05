/* The compute mode of a QMoE node. */
#ifndef LOWGEMM_ORT_QMOE_MODE_H
#define LOWGEMM_ORT_QMOE_MODE_H

#include "host/settings.h"
#include "qmoe/node.h"

/* The session's `compute`, or else what the runtime's own kernel would use. Logs its choice.
 * `prepacked` tells whether that kernel could have prepacked the node's weights. */
lowgemm_compute choose_qmoe_mode(const QmoeSpec *spec, const char *name, bool prepacked,
                                 Settings *settings);

#endif
