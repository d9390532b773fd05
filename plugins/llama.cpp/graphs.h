/* Sees each graph of the CPU backend begin and end, and each of the host's plain buffers being
 * made. Those are the times at which budget.c may act. */
#ifndef LOWGEMM_LLAMA_GRAPHS_H
#define LOWGEMM_LLAMA_GRAPHS_H

/* For backends that the CPU's device makes from now on. */
void watch_graphs_and_buffers(void);

#endif
