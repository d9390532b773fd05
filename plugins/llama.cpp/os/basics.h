/* Sizes and words, for every folder. */
#ifndef LOWGEMM_LLAMA_BASICS_H
#define LOWGEMM_LLAMA_BASICS_H

#include <ctype.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

typedef void (*Function)(void);

typedef union {
    void *pointer;
    Function function;
    size_t number;
} Word;

enum { CACHE_LINE = 64, NANOSECONDS = 1000000000 };

static inline size_t whole_lines(size_t bytes) {
    return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static inline char *next_line(void *memory) {
    return (char *)memory + -(uintptr_t)memory % CACHE_LINE;
}

static inline size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t most(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t left_of(size_t all, size_t used) {
    return all - least(all, used);
}

/* In either letter case. */
static inline bool is_same_name(const char *a, const char *b) {
    while (*a && tolower((unsigned char)*a) == tolower((unsigned char)*b)) a++, b++;
    return *a == *b;
}

#endif
