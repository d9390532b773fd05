/* Files, by UTF-8 paths. After a call that fails, last_error() tells why. */
#ifndef LOWGEMM_LLAMA_FILES_H
#define LOWGEMM_LLAMA_FILES_H

#include "os/basics.h"

#ifdef _WIN32
typedef void *File;
#define NO_FILE NULL
#define SEPARATOR "\\"
#define SEPARATORS "\\/"
#else
typedef int File;
#define NO_FILE (-1)
#define SEPARATOR "/"
#define SEPARATORS "/"
#endif

enum { PATH_BYTES = 4096 };

const char *last_error(void);

static inline const char *file_name(const char *path) {
    const char *name = path;
    for (; *path; path++)
        if (*path == '/' || *path == *SEPARATOR) name = path + 1;
    return name;
}

/* ---- By name ---- */

bool is_missing(const char *path);
void make_private_folder(const char *path);

/* Also succeeds if there is none. Windows refuses while the file is mapped. */
bool delete_file(const char *path);

/* Takes the place of a file with that name, if it can be deleted. */
bool rename_file(const char *path, const char *new_path);

/* ---- Opening ---- */

typedef enum { MISSING, FOREIGN, OURS } Ownership;

File open_to_read(const char *path);

/* Opens it to read only if it is ours: a plain file of this user's, and no link. */
Ownership open_own_file(const char *path, File *file);

/* A new one that only this user may open. Writes return when they are on the disk. */
File create_private(const char *path, bool *exists);

void close_file(File file);

/* ---- Open files ---- */

typedef struct {
    uint64_t bytes, disk_bytes;
    int64_t modified; /* in nanoseconds since 1970 */
    bool others_may_write;
} FileFacts;

/* Zeros if they cannot be had. */
FileFacts facts_of(File file);

bool has_name(File file, const char *path);

/* Returns how many bytes it got, or -1. */
ptrdiff_t read_start(File file, void *bytes, size_t count);

/* Why a new private file should not grow to that length, or NULL. */
const char *reason_not_to_fill(File file, uint64_t bytes);

bool set_length(File file, uint64_t bytes);
bool write_at(File file, const void *bytes, size_t count, uint64_t offset);
bool set_modified(File file, int64_t seconds);

/* False only if another process's lock is in the way. */
bool try_to_lock_file(File file, bool is_exclusive);
void unlock_file(File file);

/* Read-only and private, so that unseal() lets it change without its file. NULL on failure. */
char *map_file(File file, size_t bytes);
void unmap_file(char *mapping, size_t bytes);

#endif
