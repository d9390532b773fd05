#include "os/pages.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20 };
enum { POPULATE_READ = 22 }; /* MADV_POPULATE_READ, which older headers lack */

size_t whole_pages(size_t bytes) {
    const size_t page = sysconf(_SC_PAGESIZE);
    return (bytes + page - 1) / page * page;
}

static bool inside(int (*call)(void *, size_t, int), const char *start, size_t bytes, int setting) {
    const size_t page = whole_pages(1), gap = -(uintptr_t)start % page;
    return bytes < gap + page || !call((char *)start + gap, (bytes - gap) / page * page, setting);
}

static char *map_pages(size_t bytes, int protection) {
    char *start = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

char *new_pages(size_t bytes) {
    return map_pages(bytes, PROT_READ | PROT_WRITE);
}

void free_pages(char *pages, size_t bytes) {
    if (pages) munmap(pages, bytes);
}

char *new_sealed_pages(size_t bytes) {
    return map_pages(bytes, PROT_READ);
}

bool unseal(char *start, size_t bytes) {
    const size_t lead = (uintptr_t)start % whole_pages(1);
    return mprotect(start - lead, lead + bytes, PROT_READ | PROT_WRITE) == 0;
}

bool unseal_within(char *pages, size_t bytes, size_t offset, size_t part_bytes) {
    const size_t end = offset + part_bytes + -(uintptr_t)(pages + offset + part_bytes) % HUGE_PAGE;
    const size_t start = left_of(offset, (uintptr_t)(pages + offset) % HUGE_PAGE);
    return unseal(pages + start, least(end, bytes) - start);
}

void seal(char *pages, size_t bytes) {
    mprotect(pages, bytes, PROT_READ);
}

void drop_pages(const char *start, size_t bytes) {
    inside(madvise, start, bytes, MADV_DONTNEED);
}

void fence_pages(char *start, size_t bytes) {
    drop_pages(start, bytes);
    inside(mprotect, start, bytes, PROT_NONE);
}

bool open_pages(char *start, size_t bytes) {
    return inside(mprotect, start, bytes, PROT_READ | PROT_WRITE);
}

/* Not every kernel does just what Linux does, so the result is looked at. */
char *alias_pages(const char *from, size_t bytes) {
    const size_t page = whole_pages(1), lead = (uintptr_t)from % page;
    char *pages = mremap((char *)from - lead, 0, lead + bytes, MREMAP_MAYMOVE);
    if (pages == MAP_FAILED) return NULL;
    if (!memcmp(pages + lead, from, least(bytes, page))) return pages;
    munmap(pages, lead + bytes);
    return NULL;
}

bool make_pages_private(char *pages, size_t bytes) {
    char *copy = new_pages(bytes);
    if (!copy) return false;
    memcpy(copy, pages, bytes);
    if (mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, pages) == pages) return true;
    munmap(copy, bytes);
    return false;
}

const char *lock_pages(const char *start, size_t bytes) {
    return mlock(start, bytes) ? strerror(errno) : NULL;
}

void ask_for_huge_pages(const char *start, size_t bytes) {
    inside(madvise, start, whole_pages(bytes), MADV_HUGEPAGE);
}

void refuse_huge_pages(const char *start, size_t bytes) {
    inside(madvise, start, bytes, MADV_NOHUGEPAGE);
}

void read_in(char *start, size_t bytes) {
    if (!inside(madvise, start, bytes, POPULATE_READ)) inside(madvise, start, bytes, MADV_WILLNEED);
}
