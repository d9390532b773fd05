/* Declared apart, to keep windows.h and its names out of the portable code. */
#ifndef LOWGEMM_LLAMA_WINDOWS_THREADS_H
#define LOWGEMM_LLAMA_WINDOWS_THREADS_H

#include "os/basics.h"

typedef struct {
    void *state; /* an SRWLOCK */
} Mutex, SharedMutex;

/* clang-format off */
#define UNLOCKED {NULL}
#define UNSHARED {NULL}
/* clang-format on */

void lock(Mutex *mutex);
bool try_lock(Mutex *mutex);
void unlock(Mutex *mutex);

void begin_reading(SharedMutex *mutex);
void end_reading(SharedMutex *mutex);
#define begin_writing lock
#define end_writing unlock

int64_t nanoseconds_now(void);
void sleep_milliseconds(int count);

#endif
