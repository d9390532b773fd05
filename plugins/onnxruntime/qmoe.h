/* com.microsoft::QMoE, a whole layer of routed experts. */
#ifndef LOWGEMM_ORT_QMOE_H
#define LOWGEMM_ORT_QMOE_H

#include "settings.h"

#define QMOE_TYPE "QMoE"

/* Counts a QMoE node in `seen`, and in `claimed` if lowgemm takes it. Other nodes are ignored. */
OrtStatus *claim_qmoe(const Settings *settings, const OrtNode *source,
                      OrtEpGraphSupportInfo *claims, size_t *seen, size_t *claimed);

OrtStatus *ORT_API_CALL create_qmoe_kernel(void *shared, const OrtKernelInfo *info,
                                           OrtKernelImpl **created);

#endif
