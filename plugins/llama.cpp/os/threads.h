/* Locks, and the clock. */
#ifndef LOWGEMM_LLAMA_THREADS_H
#define LOWGEMM_LLAMA_THREADS_H

#include "os/basics.h"

/* A SharedMutex is for many readers or one writer, who goes first. */
#ifdef _WIN32
#include "os/windows/threads.h"
#else
#include "os/linux/threads.h"
#endif

#endif
