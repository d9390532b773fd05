/* `lowgemm cache`: lists or clears the files in which the plug-in keeps packed weights. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/system.h"
#include "options/options.h"
#include "os/cache_file.h"
#include "run/programs.h"

enum { DIGITS = 16 };

static bool has_suffix(const char *name, const char *suffix) {
    return strspn(name, "0123456789abcdef") == DIGITS && !strcmp(name + DIGITS, suffix);
}

static int is_named_like_ours(const struct dirent *entry) {
    return has_suffix(entry->d_name, CACHE_SUFFIX) || has_suffix(entry->d_name, DRAFT_SUFFIX);
}

/* What is worth saying about it. Sets `is_busy` for a file that must stay. */
static const char *condition(const char *name, const CacheFile *file, bool *is_busy) {
    const bool is_draft = has_suffix(name, DRAFT_SUFFIX);
    *is_busy = is_draft && is_being_written(file);
    if (is_draft) return *is_busy ? " (being written)" : " (unfinished)";
    if (!is_intact(file)) return " (damaged)";
    const char *model = file->header.model;
    return *model && access(model, F_OK) && errno == ENOENT ? " (the model is gone)" : "";
}

typedef struct {
    size_t files, failures;
    double mebibytes;
} Total;

static void visit(const char *name, bool clear, Total *total) {
    CacheFile file;
    open_cache_file(name, &file);
    if (file.ownership != OURS) return;
    bool is_busy;
    const double mebibytes = (double)file.status.st_blocks * 512 / (1 << 20);
    const char *remark = condition(name, &file, &is_busy);
    printf("%9.1f MiB  %-29s  %s%s\n", mebibytes, name,
           *file.header.model ? file.header.model : "an unknown model", remark);
    if (clear && !is_busy && unlink(name)) {
        fprintf(stderr, "lowgemm: cannot delete %s: %s\n", name, strerror(errno));
        total->failures++;
    } else if (!clear || !is_busy) {
        total->files++;
        total->mebibytes += mebibytes;
    }
    close_cache_file(&file);
}

int run_cache(Options *options) {
    char *folder = find_cache(options->folder);
    struct dirent **entries = NULL;
    const int count = chdir(folder) ? -1 : scandir(".", &entries, is_named_like_ours, alphasort);
    if (count < 0 && (errno != ENOENT || options->folder))
        die("cannot read %s: %s", folder, strerror(errno));
    Total total = {0};
    for (int i = 0; i < count; i++) {
        visit(entries[i]->d_name, options->clear, &total);
        free(entries[i]);
    }
    printf("%s%zu file%s, %.1f MiB, in %s\n", options->clear ? "deleted " : "", total.files,
           total.files == 1 ? "" : "s", total.mebibytes, folder);
    free(entries);
    free(folder);
    return total.failures > 0;
}
