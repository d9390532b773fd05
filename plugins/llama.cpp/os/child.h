/* Tries something that may crash, in a copy of this process. */
#ifndef LOWGEMM_LLAMA_CHILD_H
#define LOWGEMM_LLAMA_CHILD_H

/* A test returns NULL, or why it failed. So does this, until its next call. */
typedef const char *Trial(const char *(*test)(void));

/* NULL where that is not done, and then `advice` tells the user what to do. */
Trial *child_trial(const char **advice);

#endif
