#include "os/draft.h"

#include <stdio.h>
#include <string.h>

#include "os/messages.h"
#include "os/threads.h"

/* A writer that makes no progress for this long may have been stopped. */
enum { PATIENCE_SECONDS = 60, POLLS_A_SECOND = 50 };

/* If this fails, so does making the file, with the same error. */
static void make_folders_above(char *path) {
    for (char *slash = path; (slash = strpbrk(slash + 1, SEPARATORS));) {
        const char separator = *slash;
        *slash = '\0';
        make_private_folder(path);
        *slash = separator;
    }
}

/* Until it is locked, another process may take it for a dead writer's and delete it. */
static File create_locked(const char *path, bool *exists) {
    File file = create_private(path, exists);
    if (file == NO_FILE || (try_to_lock_file(file, true) && has_name(file, path))) return file;
    close_file(file);
    *exists = true;
    return NO_FILE;
}

/* Returns NULL once the other draft has left its name. */
static const char *outwait(const CacheFile *other, const char *path) {
    if (is_being_written(other)) say("waiting for the process that writes %s", path);
    int64_t last = 0;
    for (int idle = 0; is_being_written(other) && has_name(other->file, path); idle++) {
        const int64_t modified = facts_of(other->file).modified;
        if (modified != last) idle = 0;
        if (idle > PATIENCE_SECONDS * POLLS_A_SECOND) return "the process that writes it is stuck";
        last = modified;
        sleep_milliseconds(1000 / POLLS_A_SECOND);
    }
    return has_name(other->file, path) && !delete_file(path) ? last_error() : NULL;
}

const char *draft_open(Draft *draft, const char *stem) {
    snprintf(draft->path, sizeof draft->path, "%s" DRAFT_SUFFIX, stem);
    make_folders_above(draft->path);
    for (bool exists; (draft->file = create_locked(draft->path, &exists)) == NO_FILE;) {
        if (!exists) return last_error();
        CacheFile other;
        open_cache_file(draft->path, &other);
        if (other.ownership == FOREIGN) return "a foreign file has its temporary name";
        if (other.ownership == MISSING) continue;
        const char *reason = outwait(&other, draft->path);
        close_cache_file(&other);
        if (reason) return reason;
    }
    draft->is_open = true;
    return NULL;
}

const char *draft_begin(Draft *draft, const CacheHeader *header) {
    const char *reason = reason_not_to_fill(draft->file, header->bytes);
    if (!reason) reason = draft_write(draft, header, sizeof *header, 0);
    return reason || set_length(draft->file, header->bytes) ? reason : last_error();
}

const char *draft_write(const Draft *draft, const void *bytes, size_t count, size_t offset) {
    return write_at(draft->file, bytes, count, offset) ? NULL : last_error();
}

/* A forked child shares the lock, so closing would not end it. */
static void let_go(Draft *draft) {
    unlock_file(draft->file);
    close_file(draft->file);
    draft->is_open = false;
}

static bool is_ours(const char *path) {
    CacheFile file;
    open_cache_file(path, &file);
    close_cache_file(&file);
    return file.ownership == OURS;
}

void delete_replaced(const char *stem) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s" REPLACED_SUFFIX, stem);
    if (is_ours(path)) delete_file(path);
}

/* Windows lets a mapped file be renamed, but not replaced. */
static void move_aside(const char *path, const char *stem) {
    char aside[PATH_BYTES];
    snprintf(aside, sizeof aside, "%s" REPLACED_SUFFIX, stem);
    if (is_ours(path) && is_missing(aside)) rename_file(path, aside);
}

const char *draft_publish(Draft *draft, const CacheHeader *header, const char *stem) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s" CACHE_SUFFIX, stem);
    if (!has_name(draft->file, draft->path)) return "its temporary file was deleted";
    if (!set_modified(draft->file, header->seal)) return last_error();
    if (!rename_file(draft->path, path)) {
        move_aside(path, stem);
        if (!rename_file(draft->path, path)) return last_error();
    }
    let_go(draft);
    return NULL;
}

void draft_discard(Draft *draft) {
    if (!draft->is_open) return;
    if (has_name(draft->file, draft->path)) delete_file(draft->path);
    let_go(draft);
}
