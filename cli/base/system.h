/* What the command needs from the operating system. */
#ifndef LOWGEMM_CLI_SYSTEM_H
#define LOWGEMM_CLI_SYSTEM_H

#include "lowgemm.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Prints a line to stderr and exits with status 2. */
_Noreturn void die(const char *format, ...);

/* Dies with the library's message unless `status` is LOWGEMM_OK. */
void require(lowgemm_status status);

/* Zeroed memory, or dies. */
void *allocate(size_t count, size_t size);

/* Reusable memory between two unreadable pages. Start with all zeros. */
typedef struct {
    unsigned char *start;
    size_t capacity;
} Guarded;

/* Room for `bytes` that touches the page after it, or else the one before. It is valid until the
 * next call with the same `region`. */
void *guarded_place(Guarded *region, size_t bytes, bool at_end);
void guarded_free(Guarded *region);

/* From now on, a memory fault prints what `text` then holds before it ends the process. */
void explain_faults(const char *text);

/* Asks for huge pages, where the system has them. */
void prefer_huge_pages(void *start, size_t bytes);

double seconds_now(void);

/* The processor's model, or else its architecture. */
const char *cpu_name(void);

#endif
