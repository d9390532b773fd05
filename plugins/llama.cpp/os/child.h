/* Tries something that may crash, in a copy of this process. */
#ifndef LOWGEMM_LLAMA_CHILD_H
#define LOWGEMM_LLAMA_CHILD_H

/* A test returns NULL, or why it failed. So does this, until its next call. */
const char *try_in_child(const char *(*test)(void));

#endif
