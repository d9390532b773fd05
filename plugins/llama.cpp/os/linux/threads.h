#ifndef LOWGEMM_LLAMA_LINUX_THREADS_H
#define LOWGEMM_LLAMA_LINUX_THREADS_H

#include <pthread.h>
#include <time.h>

#include "os/basics.h"

typedef pthread_mutex_t Mutex;
#define UNLOCKED PTHREAD_MUTEX_INITIALIZER

static inline void lock(Mutex *mutex) {
    pthread_mutex_lock(mutex);
}

static inline bool try_lock(Mutex *mutex) {
    return pthread_mutex_trylock(mutex) == 0;
}

static inline void unlock(Mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

typedef pthread_rwlock_t SharedMutex;
#define UNSHARED PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP

static inline void begin_reading(SharedMutex *mutex) {
    pthread_rwlock_rdlock(mutex);
}

static inline void end_reading(SharedMutex *mutex) {
    pthread_rwlock_unlock(mutex);
}

static inline void begin_writing(SharedMutex *mutex) {
    pthread_rwlock_wrlock(mutex);
}

static inline void end_writing(SharedMutex *mutex) {
    pthread_rwlock_unlock(mutex);
}

static inline int64_t nanoseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NANOSECONDS + now.tv_nsec;
}

static inline void sleep_milliseconds(int count) {
    nanosleep(&(struct timespec){count / 1000, count % 1000 * 1000000L}, NULL);
}

#endif
