#include "os/threads.h"

#include <windows.h>

void lock(Mutex *mutex) {
    AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

bool try_lock(Mutex *mutex) {
    return TryAcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void unlock(Mutex *mutex) {
    ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

void begin_reading(SharedMutex *mutex) {
    AcquireSRWLockShared((SRWLOCK *)mutex);
}

void end_reading(SharedMutex *mutex) {
    ReleaseSRWLockShared((SRWLOCK *)mutex);
}

int64_t nanoseconds_now(void) {
    LARGE_INTEGER count, frequency;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&frequency);
    const int64_t ticks = count.QuadPart, rate = frequency.QuadPart;
    return ticks / rate * NANOSECONDS + ticks % rate * NANOSECONDS / rate;
}

void sleep_milliseconds(int count) {
    Sleep(count);
}
