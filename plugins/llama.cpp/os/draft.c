#include "os/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "os/messages.h"

/* A writer that makes no progress for this long may have been stopped. */
enum { PATIENCE_SECONDS = 60, POLLS_A_SECOND = 50 };

/* If this fails, so does making the file, with the same error. */
static void make_folders_above(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

static bool has_name(int descriptor, const char *path) {
    struct stat open, named;
    return !fstat(descriptor, &open) && !lstat(path, &named) && open.st_ino == named.st_ino;
}

/* Until it is locked, another process may take it for a dead writer's and delete it. */
static int create_locked(const char *path) {
    const int flags = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC | O_DSYNC;
    const int descriptor = open(path, flags, S_IRUSR | S_IWUSR);
    if (descriptor < 0) return -1;
    if (!flock(descriptor, LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK)
        if (has_name(descriptor, path)) return descriptor;
    close(descriptor);
    errno = EEXIST;
    return -1;
}

/* Returns NULL once the other draft has left its name. */
static const char *outwait(const CacheFile *other, const char *path) {
    if (is_being_written(other)) say("waiting for the process that writes %s", path);
    struct stat last = {0}, now;
    for (int idle = 0; is_being_written(other) && has_name(other->descriptor, path); idle++) {
        if (!fstat(other->descriptor, &now) && now.st_mtime != last.st_mtime) idle = 0;
        if (idle > PATIENCE_SECONDS * POLLS_A_SECOND) return "the process that writes it is stuck";
        last = now;
        usleep(1000000 / POLLS_A_SECOND);
    }
    return has_name(other->descriptor, path) && unlink(path) && errno != ENOENT ? strerror(errno)
                                                                                : NULL;
}

const char *draft_open(Draft *draft, const char *stem) {
    snprintf(draft->path, sizeof draft->path, "%s" DRAFT_SUFFIX, stem);
    make_folders_above(draft->path);
    while ((draft->descriptor = create_locked(draft->path)) < 0) {
        if (errno != EEXIST) return strerror(errno);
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
    struct stat status;
    if (fstat(draft->descriptor, &status)) return strerror(errno);
    if (status.st_uid != geteuid() || status.st_mode & (S_IRWXG | S_IRWXO))
        return "its file system cannot keep a file private";
    struct rlimit limit; /* going past it would kill the process */
    if (!getrlimit(RLIMIT_FSIZE, &limit) && header->bytes > limit.rlim_cur)
        return "the file would be larger than ulimit -f allows";
    struct statvfs disk;
    if (!fstatvfs(draft->descriptor, &disk) && disk.f_blocks &&
        header->bytes > disk.f_bavail * disk.f_frsize)
        return strerror(ENOSPC);
    const char *reason = draft_write(draft, header, sizeof *header, 0);
    if (reason) return reason;
    return ftruncate(draft->descriptor, (off_t)header->bytes) ? strerror(errno) : NULL;
}

const char *draft_write(const Draft *draft, const void *bytes, size_t count, size_t offset) {
    for (size_t done = 0; done < count;) {
        const ssize_t written = pwrite(draft->descriptor, (const char *)bytes + done, count - done,
                                       (off_t)(offset + done));
        if (written < 0 && errno != EINTR) return strerror(errno);
        if (written > 0) done += written;
    }
    return NULL;
}

/* A forked child shares the lock, so closing would not end it. */
static void let_go(Draft *draft) {
    flock(draft->descriptor, LOCK_UN);
    close(draft->descriptor);
    draft->is_open = false;
}

const char *draft_publish(Draft *draft, const CacheHeader *header, const char *path) {
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = header->seal}};
    if (!has_name(draft->descriptor, draft->path)) return "its temporary file was deleted";
    if (futimens(draft->descriptor, times) || rename(draft->path, path)) return strerror(errno);
    let_go(draft);
    return NULL;
}

void draft_discard(Draft *draft) {
    if (!draft->is_open) return;
    if (has_name(draft->descriptor, draft->path)) unlink(draft->path);
    let_go(draft);
}
