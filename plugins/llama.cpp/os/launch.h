/* What the plug-in and `lowgemm run` have in common. */
#ifndef LOWGEMM_LLAMA_LAUNCH_H
#define LOWGEMM_LLAMA_LAUNCH_H

#include <stdbool.h>

/* In UTF-8, and empty if it is not set. It is valid until this thread's next call. */
const char *variable(const char *name);

/* Set by `lowgemm run`. On Linux it lets the plug-in test an unknown host in a child process. On
 * Windows it names an event, by which the plug-in tells that it was loaded. */
#define RUN_VARIABLE "LOWGEMM_RUN"

/* How the name of llama.cpp's RPC worker ends, in every version. */
#define RPC_SERVER_NAME "rpc-server"

#define STATIC_BUILD_REASON                                                                        \
    "the program has ggml linked in statically; use a build with shared libraries "                \
    "(-DBUILD_SHARED_LIBS=ON)"

/* LOWGEMM_LOG. Each level has what those below it have. */
enum { LOG_NOTHING, LOG_LINES, LOG_PROFILE, LOG_PLANS };
int log_level(void);

/* Whether the file is a program, and has this text in it. */
bool program_holds(const char *path, const char *text);

/* Under whatever name. */
bool is_ollama(const char *path);

/* Whether the file is a program with ggml inside, where no plug-in can reach it. */
bool is_static_build(const char *path);

#endif
