/* Runs a small node of each kind with us and without, and compares the results. */
#ifndef LOWGEMM_LLAMA_PROOF_H
#define LOWGEMM_LLAMA_PROOF_H

/* Returns NULL, or what went wrong. If that was in one operation, it names it. */
const char *run_proof(const char **operation);

#endif
