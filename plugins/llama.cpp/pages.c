#include "pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "tensors.h"

enum { HUGE_PAGE = 2 << 20 };
enum { POPULATE_READ = 22 }; /* MADV_POPULATE_READ, which older headers lack */

size_t whole_pages(size_t bytes) {
    const size_t page = sysconf(_SC_PAGESIZE);
    return (bytes + page - 1) / page * page;
}

static void advise_inside(const char *start, size_t bytes, int advice) {
    const size_t page = whole_pages(1), gap = -(uintptr_t)start % page;
    if (bytes >= gap + page) madvise((char *)start + gap, (bytes - gap) / page * page, advice);
}

static char *map_pages(size_t bytes, int protection) {
    char *start = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    ask_for_huge_pages(start, whole_pages(bytes));
    return start;
}

char *new_pages(size_t bytes) {
    return map_pages(bytes, PROT_READ | PROT_WRITE);
}

char *new_sealed_pages(size_t bytes) {
    return map_pages(bytes, PROT_READ);
}

bool unseal(char *start, size_t bytes) {
    const size_t lead = (uintptr_t)start % whole_pages(1);
    return mprotect(start - lead, lead + bytes, PROT_READ | PROT_WRITE) == 0;
}

bool unseal_within(char *pages, size_t all_bytes, size_t offset, size_t bytes) {
    const size_t end = offset + bytes + -(uintptr_t)(pages + offset + bytes) % HUGE_PAGE;
    const size_t start = offset - least(offset, (uintptr_t)(pages + offset) % HUGE_PAGE);
    return unseal(pages + start, least(end, all_bytes) - start);
}

void seal(char *start, size_t bytes) {
    mprotect(start, bytes, PROT_READ);
}

void ask_for_huge_pages(char *start, size_t bytes) {
    if (!host.is_numa()) advise_inside(start, bytes, MADV_HUGEPAGE);
}

void refuse_huge_pages(char *start, size_t bytes) {
    advise_inside(start, bytes, MADV_NOHUGEPAGE);
}

void drop_pages(const char *start, size_t bytes) {
    advise_inside(start, bytes, MADV_DONTNEED);
}

void read_in(char *start, size_t bytes) {
    if (madvise(start, bytes, POPULATE_READ)) madvise(start, bytes, MADV_WILLNEED);
}
