/* One task: walks its splits sheet by sheet, and gives each kv head's rows to the tier. */
#ifndef LOWGEMM_ATTENTION_TASK_H
#define LOWGEMM_ATTENTION_TASK_H

#include "attention/rows.h"

/* As many as the kernel takes and a workspace has room for. */
size_t lowgemm_most_rows(const Problem *p);

/* What one thread needs, for any plan. Its memory must start at a multiple of LINE. */
size_t lowgemm_workspace_bytes(const Problem *p);

/* With one run of splits, this writes the bundle's outputs. Otherwise it writes each row's splits
 * to `partials`, and lowgemm_merge_bundle() follows once all of the bundle's runs have. */
void lowgemm_run_task(const Problem *p, const Plan *plan, size_t bundle, size_t split_run,
                      uint8_t *workspace, uint8_t *partials);
void lowgemm_merge_bundle(const Problem *p, const Plan *plan, size_t bundle, uint8_t *partials);

#endif
