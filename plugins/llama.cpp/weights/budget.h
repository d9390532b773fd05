/* Decides whether there is memory for packed weights, so that whatever runs under a limit without
 * us runs with us.
 *
 * Weights are packed at their first graph, when the host has made its context. Those of a mapped
 * model are then a second copy, which is given back when the host comes to need the memory, and
 * made again when it no longer does. */
#ifndef LOWGEMM_LLAMA_BUDGET_H
#define LOWGEMM_LLAMA_BUDGET_H

#include "weights/storage.h"

/* Of all packed weights but those in the cache. */
extern atomic_size_t sealed_bytes;

/* Before a graph plans any use of the storage's weights. */
void budget_settle(Storage *storage);

/* Before the storage is freed. */
void budget_forget(Storage *storage);

/* No weight changes its form between these two. */
void budget_enter_graph(void);
void budget_leave_graph(void);

void budget_before_allocation(size_t bytes);

/* For a model of so many bytes. Each of these sets the remark if it returns false. */
bool has_addresses_for(size_t model_bytes, Remark *remark);

/* For weights whose source is given up as they are packed, and which so grow by `bytes`. */
bool has_room_to_grow(size_t bytes, Remark *remark);

#endif
