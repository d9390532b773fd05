/* What the system tells of this process and its memory. */
#ifndef LOWGEMM_LLAMA_PROCESS_H
#define LOWGEMM_LLAMA_PROCESS_H

#include <stdbool.h>
#include <stddef.h>

/* The name that it was started under, and a path that leads to its file. */
const char *program_name(void);
const char *program_path(void);

size_t user_number(void);

/* To standard error. */
void write_errors(const char *line);

/* Whether that leads nowhere just now. */
bool is_unheard(void);

/* How many more bytes it may have, and the words for what decides that. */
typedef struct {
    size_t bytes;
    const char *limit;
} Room;

/* For pages of any kind. A file's pages can be dropped, so those in use count as free. */
Room room_in_memory(void);

/* Under ulimit -d and -v. */
Room room_for_data(void);
Room room_for_addresses(void);

/* Whether either of those is set. */
bool has_resource_limit(void);

/* Private memory that was allocated but has no pages yet, if so many bytes are read-only. */
size_t untouched_bytes(size_t sealed_bytes);

/* It grows whenever the host locks memory. */
size_t locked_bytes(void);

#endif
