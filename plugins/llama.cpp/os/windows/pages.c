#include "os/pages.h"

#include <string.h>

#include "os/origin.h"
#include "os/windows/wide.h"

enum { PAGE = 4096, VIEW_ALIGNMENT = 64 << 10 };

size_t whole_pages(size_t bytes) {
    return (bytes + PAGE - 1) / PAGE * PAGE;
}

static MEMORY_BASIC_INFORMATION region_at(const char *address) {
    MEMORY_BASIC_INFORMATION region = {0};
    VirtualQuery(address, &region, sizeof region);
    return region;
}

static bool is_mapped(const char *address) {
    return region_at(address).Type == MEM_MAPPED;
}

static WIN32_MEMORY_RANGE_ENTRY inside(const char *start, size_t bytes) {
    const size_t gap = -(uintptr_t)start % PAGE;
    return (WIN32_MEMORY_RANGE_ENTRY){(char *)start + gap, left_of(bytes, gap) / PAGE * PAGE};
}

char *new_pages(size_t bytes) {
    return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void free_pages(char *pages, size_t bytes) {
    (void)bytes;
    if (pages && is_mapped(pages))
        UnmapViewOfFile(region_at(pages).AllocationBase);
    else if (pages)
        VirtualFree(pages, 0, MEM_RELEASE);
}

char *new_sealed_pages(size_t bytes) {
    return VirtualAlloc(NULL, bytes, MEM_RESERVE, PAGE_READWRITE);
}

bool unseal(char *start, size_t bytes) {
    DWORD before;
    if (is_mapped(start)) return VirtualProtect(start, bytes, PAGE_WRITECOPY, &before);
    return VirtualAlloc(start, bytes, MEM_COMMIT, PAGE_READWRITE) &&
           VirtualProtect(start, bytes, PAGE_READWRITE, &before);
}

bool unseal_within(char *pages, size_t bytes, size_t offset, size_t part_bytes) {
    (void)bytes;
    return unseal(pages + offset, part_bytes);
}

void seal(char *pages, size_t bytes) {
    DWORD before;
    VirtualProtect(pages, bytes, PAGE_READONLY, &before);
}

/* Unlocking a file's pages that are not locked takes them out of the working set. Wine needs a
 * reset for that, which Windows refuses for a file. */
void drop_pages(const char *start, size_t bytes) {
    const WIN32_MEMORY_RANGE_ENTRY range = inside(start, bytes);
    if (!range.NumberOfBytes) return;
    if (is_mapped(start)) {
        VirtualUnlock(range.VirtualAddress, range.NumberOfBytes);
        VirtualAlloc(range.VirtualAddress, range.NumberOfBytes, MEM_RESET, PAGE_NOACCESS);
    } else if (VirtualFree(range.VirtualAddress, range.NumberOfBytes, MEM_DECOMMIT)) {
        unseal(range.VirtualAddress, range.NumberOfBytes);
    }
}

void fence_pages(char *start, size_t bytes) {
    const WIN32_MEMORY_RANGE_ENTRY range = inside(start, bytes);
    DWORD before;
    if (range.NumberOfBytes &&
        !VirtualFree(range.VirtualAddress, range.NumberOfBytes, MEM_DECOMMIT))
        VirtualProtect(range.VirtualAddress, range.NumberOfBytes, PAGE_NOACCESS, &before);
}

bool open_pages(char *start, size_t bytes) {
    const WIN32_MEMORY_RANGE_ENTRY range = inside(start, bytes);
    return !range.NumberOfBytes || unseal(range.VirtualAddress, range.NumberOfBytes);
}

/* Only a view of the whole file tells where its bytes lie in that. */
static char *map_again(File file, const Origin *origin, const char *from, size_t bytes) {
    if (whole_pages(facts_of(file).bytes) != origin->end - origin->start) return NULL;
    HANDLE section = CreateFileMappingW(file, NULL, PAGE_WRITECOPY, 0, 0, NULL);
    if (!section) return NULL;
    const uint64_t offset = (uintptr_t)from - origin->start, lead = offset % VIEW_ALIGNMENT;
    char *view = MapViewOfFile(section, FILE_MAP_READ, (DWORD)(offset >> 32),
                               (DWORD)(offset - lead), lead + bytes);
    CloseHandle(section);
    if (!view) return NULL;
    const bool is_same = !memcmp(view + lead, from, least(bytes, PAGE));
    drop_pages(from, bytes); /* the host keeps its view, and reading brought in the neighbours */
    if (is_same) return view + lead / PAGE * PAGE;
    UnmapViewOfFile(view);
    return NULL;
}

char *alias_pages(const char *from, size_t bytes) {
    Origin origin;
    File file = find_origin(&origin, from, bytes) ? open_to_read(origin.path) : NO_FILE;
    if (!file) return NULL;
    char *pages = map_again(file, &origin, from, bytes);
    close_file(file);
    return pages;
}

bool make_pages_private(char *pages, size_t bytes) {
    return unseal(pages, bytes);
}

const char *lock_pages(const char *start, size_t bytes) {
    const size_t more = whole_pages(bytes) + 2 * (size_t)PAGE;
    HANDLE process = GetCurrentProcess();
    SIZE_T least_bytes, most_bytes;
    const bool is_locked =
        GetProcessWorkingSetSize(process, &least_bytes, &most_bytes) &&
        SetProcessWorkingSetSize(process, least_bytes + more, most_bytes + more) &&
        VirtualLock((void *)start, bytes);
    return is_locked ? NULL : last_error();
}

/* Large pages need a privilege, and can never be given back in part. */
void ask_for_huge_pages(const char *start, size_t bytes) {
    (void)start, (void)bytes;
}

void refuse_huge_pages(const char *start, size_t bytes) {
    (void)start, (void)bytes;
}

void read_in(char *start, size_t bytes) {
    WIN32_MEMORY_RANGE_ENTRY range = inside(start, bytes);
    if (range.NumberOfBytes && is_mapped(start))
        PrefetchVirtualMemory(GetCurrentProcess(), 1, &range, 0);
}
