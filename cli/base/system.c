#include "base/system.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#endif
#if defined(__x86_64__)
#include <cpuid.h>
#endif

enum { GUARD = 1 << 16 }; /* a whole number of pages on every system */

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("lowgemm: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(2);
}

void require(lowgemm_status status) {
    if (status != LOWGEMM_OK) die("%s", lowgemm_last_error());
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) die("no memory for %zu items of %zu bytes", count, size);
    return memory;
}

#ifdef _WIN32

static unsigned char *map_between_guards(size_t bytes) {
    unsigned char *all = VirtualAlloc(NULL, GUARD + bytes + GUARD, MEM_RESERVE, PAGE_NOACCESS);
    return all ? VirtualAlloc(all + GUARD, bytes, MEM_COMMIT, PAGE_READWRITE) : NULL;
}

static void unmap(const Guarded *region) {
    VirtualFree(region->start - GUARD, 0, MEM_RELEASE);
}

static const char *fault_text;

static LONG WINAPI on_fault(EXCEPTION_POINTERS *fault) {
    fprintf(stderr, "Fault %lx in %s\n", fault->ExceptionRecord->ExceptionCode, fault_text);
    return EXCEPTION_EXECUTE_HANDLER;
}

void explain_faults(const char *text) {
    fault_text = text;
    SetUnhandledExceptionFilter(on_fault);
}

double seconds_now(void) {
    LARGE_INTEGER ticks;
    LARGE_INTEGER rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

#else

static unsigned char *map_between_guards(size_t bytes) {
    unsigned char *all =
        mmap(NULL, GUARD + bytes + GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (all == MAP_FAILED || mprotect(all + GUARD, bytes, PROT_READ | PROT_WRITE)) return NULL;
    return all + GUARD;
}

static void unmap(const Guarded *region) {
    munmap(region->start - GUARD, GUARD + region->capacity + GUARD);
}

static const char *fault_text;
static struct sigaction earlier_action;

/* Returning repeats the fault, this time for a sanitizer's handler or the default one. */
static void on_fault(int number) {
    const char *pieces[] = {"Memory fault in ", fault_text, "\n"};
    for (size_t i = 0; i < COUNT(pieces); i++)
        if (write(STDERR_FILENO, pieces[i], strlen(pieces[i])) < 0) break;
    sigaction(number, &earlier_action, NULL);
}

void explain_faults(const char *text) {
    fault_text = text;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault}, &earlier_action);
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif

void *guarded_place(Guarded *region, size_t bytes, bool at_end) {
    if (!region->start || bytes > region->capacity) {
        guarded_free(region);
        region->capacity = (bytes / GUARD + 1) * GUARD;
        region->start = map_between_guards(region->capacity);
        if (!region->start) die("no memory for %zu bytes", bytes);
    }
    return at_end ? region->start + region->capacity - bytes : region->start;
}

void guarded_free(Guarded *region) {
    if (region->start) unmap(region);
    *region = (Guarded){0};
}

void prefer_huge_pages(void *start, size_t bytes) {
#ifdef MADV_HUGEPAGE
    madvise(start, bytes, MADV_HUGEPAGE);
#else
    (void)start;
    (void)bytes;
#endif
}

const char *cpu_name(void) {
#if defined(__x86_64__)
    static unsigned brand[13];
    for (size_t i = 0; i < 3; i++) {
        unsigned *words = brand + 4 * i;
        if (!__get_cpuid(0x80000002 + (unsigned)i, words, words + 1, words + 2, words + 3))
            return "x86-64";
    }
    char *name = (char *)brand;
    for (size_t end = strlen(name); end && name[end - 1] == ' '; end--) name[end - 1] = '\0';
    return name + strspn(name, " ");
#elif defined(__aarch64__)
    return "Arm64";
#else
    return "unknown";
#endif
}
