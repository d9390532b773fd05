/* What the plug-in tells the user. Each message is one line that starts with "lowgemm: ". */
#ifndef LOWGEMM_LLAMA_MESSAGES_H
#define LOWGEMM_LLAMA_MESSAGES_H

#include "lowgemm.h"

#if defined(__MINGW32__) && !defined(__clang__)
#define PRINTF_STYLE gnu_printf
#else
#define PRINTF_STYLE printf
#endif
#define PRINTS(format_at) __attribute__((format(PRINTF_STYLE, format_at, (format_at) + 1)))

enum { MESSAGE_BYTES = 1024 };

/* On standard error, unless LOWGEMM_LOG=0. Hosts hide their own logs by default. */
PRINTS(1) void say(const char *format, ...);

/* A result that is wrong. Nothing silences this. */
PRINTS(1) void complain(const char *format, ...);

/* Where a model's weights went. It waits for the model's line, since some hosts hide standard error
 * while they load. */
typedef struct {
    char text[MESSAGE_BYTES];
    bool explains_what_is_left;
} Remark;

PRINTS(2) void set_remark(Remark *remark, const char *format, ...);

static inline double mebibytes(size_t bytes) {
    return (double)bytes / (1 << 20);
}

/* For what only a fault in the plug-in, or no memory in the middle of a graph, can bring about. */
_Noreturn void give_up(const char *reason);

/* Zeros, for the small things that a graph cannot run without. */
void *allocate(size_t count, size_t size);

/* For room that is mostly never touched. */
void *allocate_unset(size_t count, size_t size);

static inline void expect(lowgemm_status status) {
    if (status != LOWGEMM_OK) give_up(lowgemm_last_error());
}

#endif
