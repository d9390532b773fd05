#include "qmoe.h"

OrtStatus *claim_qmoe(const Settings *settings, const OrtNode *source,
                      OrtEpGraphSupportInfo *claims, size_t *seen, size_t *claimed) {
    (void)settings, (void)source, (void)claims, (void)seen, (void)claimed;
    return NULL;
}

OrtStatus *ORT_API_CALL create_qmoe_kernel(void *shared, const OrtKernelInfo *info,
                                           OrtKernelImpl **created) {
    (void)shared, (void)info, (void)created;
    return fail("no QMoE node is claimed");
}
