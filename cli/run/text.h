#ifndef LOWGEMM_CLI_RUN_TEXT_H
#define LOWGEMM_CLI_RUN_TEXT_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "os/launch.h"
#include "run/system.h"

/* The caller frees it. */
static inline char *joined(const char *first, const char *between, const char *last) {
    const size_t size = strlen(first) + strlen(between) + strlen(last) + 1;
    char *text = allocate(size, 1);
    snprintf(text, size, "%s%s%s", first, between, last);
    return text;
}

static inline char *copy_text(const char *text) {
    return joined(text, "", "");
}

static inline char *folder_of(const char *path) {
    char *folder = copy_text(path);
    folder[left_of(file_name(path) - path, 1)] = '\0';
    return folder;
}

static inline void append_to_variable(const char *name, const char *item) {
    const char *old = variable(name);
    char *list = joined(old, *old ? LIST_SEPARATOR : "", item);
    set_variable(name, list);
    free(list);
}

#endif
