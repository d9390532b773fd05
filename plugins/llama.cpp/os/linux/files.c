#include "os/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

const char *last_error(void) {
    return strerror(errno);
}

bool is_missing(const char *path) {
    return access(path, F_OK) && errno == ENOENT;
}

void make_private_folder(const char *path) {
    mkdir(path, S_IRWXU);
}

bool delete_file(const char *path) {
    return !unlink(path) || errno == ENOENT;
}

bool rename_file(const char *path, const char *new_path) {
    return !rename(path, new_path);
}

File open_to_read(const char *path) {
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

Ownership open_own_file(const char *path, File *file) {
    struct stat status;
    if (lstat(path, &status)) return MISSING;
    if (!S_ISREG(status.st_mode)) return FOREIGN;
    *file = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (*file < 0) return errno == ENOENT ? MISSING : FOREIGN;
    if (!fstat(*file, &status) && status.st_uid == geteuid()) return OURS;
    close(*file);
    return FOREIGN;
}

File create_private(const char *path, bool *exists) {
    const int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC | O_DSYNC, S_IRUSR | S_IWUSR);
    *exists = file < 0 && errno == EEXIST;
    return file;
}

void close_file(File file) {
    close(file);
}

FileFacts facts_of(File file) {
    struct stat status;
    if (fstat(file, &status)) return (FileFacts){0};
    const uint64_t modified =
        (uint64_t)status.st_mtim.tv_sec * NANOSECONDS + status.st_mtim.tv_nsec;
    return (FileFacts){status.st_size, status.st_blocks * 512, (int64_t)modified,
                       status.st_mode & (S_IWGRP | S_IWOTH)};
}

bool has_name(File file, const char *path) {
    struct stat open, named;
    return !fstat(file, &open) && !lstat(path, &named) && open.st_ino == named.st_ino;
}

ptrdiff_t read_start(File file, void *bytes, size_t count) {
    return pread(file, bytes, count, 0);
}

const char *reason_not_to_fill(File file, uint64_t bytes) {
    struct stat status;
    if (fstat(file, &status)) return last_error();
    if (status.st_uid != geteuid() || status.st_mode & (S_IRWXG | S_IRWXO))
        return "its file system cannot keep a file private";
    struct rlimit limit; /* going past it would kill the process */
    if (!getrlimit(RLIMIT_FSIZE, &limit) && bytes > limit.rlim_cur)
        return "the file would be larger than ulimit -f allows";
    struct statvfs disk;
    if (!fstatvfs(file, &disk) && disk.f_blocks && bytes > disk.f_bavail * disk.f_frsize)
        return strerror(ENOSPC);
    return NULL;
}

bool set_length(File file, uint64_t bytes) {
    return !ftruncate(file, (off_t)bytes);
}

bool write_at(File file, const void *bytes, size_t count, uint64_t offset) {
    for (size_t done = 0; done < count;) {
        const ssize_t written =
            pwrite(file, (const char *)bytes + done, count - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) done += written;
    }
    return true;
}

bool set_modified(File file, int64_t seconds) {
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = seconds}};
    return !futimens(file, times);
}

bool try_to_lock_file(File file, bool is_exclusive) {
    return !flock(file, (is_exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) || errno != EWOULDBLOCK;
}

void unlock_file(File file) {
    flock(file, LOCK_UN);
}

char *map_file(File file, size_t bytes) {
    char *mapping = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
    return mapping == MAP_FAILED ? NULL : mapping;
}

void unmap_file(char *mapping, size_t bytes) {
    if (mapping) munmap(mapping, bytes);
}
