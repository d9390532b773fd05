/* The execution provider of one session. */
#ifndef LOWGEMM_ORT_PROVIDER_H
#define LOWGEMM_ORT_PROVIDER_H

#include "nbits/directory.h"

OrtStatus *create_provider(const OrtSessionOptions *options, const OrtLogger *logger,
                           OrtEp **created);
void release_provider(OrtEp *base);

OrtStatus *register_kernels(OrtKernelRegistry *registry, Shared *shared);

#endif
