/* `lowgemm cache`: lists or clears the files in which the plug-in keeps packed weights. */
#include "options/options.h"
#include "os/cache_file.h"
#include "run/programs.h"
#include "run/text.h"

enum { DIGITS = 16 };

static bool has_suffix(const char *name, const char *suffix) {
    return strspn(name, "0123456789abcdef") == DIGITS && !strcmp(name + DIGITS, suffix);
}

static bool is_named_like_ours(const char *name) {
    return has_suffix(name, CACHE_SUFFIX) || has_suffix(name, DRAFT_SUFFIX) ||
           has_suffix(name, REPLACED_SUFFIX);
}

/* What is worth saying about it. Sets `is_busy` for a file that must stay. */
static const char *condition(const char *name, const CacheFile *file, bool *is_busy) {
    const bool is_draft = has_suffix(name, DRAFT_SUFFIX);
    *is_busy = is_draft && is_being_written(file);
    if (is_draft) return *is_busy ? " (being written)" : " (unfinished)";
    if (has_suffix(name, REPLACED_SUFFIX)) return " (replaced)";
    if (!is_intact(file)) return " (damaged)";
    const char *model = file->header.model;
    return *model && is_missing(model) ? " (the model is gone)" : "";
}

typedef struct {
    char *folder;
    bool clears;
    size_t files, failures;
    double mebibytes;
} Listing;

static void list_file(Listing *listing, const char *name, const char *path) {
    CacheFile file;
    open_cache_file(path, &file);
    if (file.ownership != OURS) return;
    bool is_busy;
    const double mebibytes = (double)file.facts.disk_bytes / (1 << 20);
    const char *remark = condition(name, &file, &is_busy);
    printf("%9.1f MiB  %-29s  %s%s\n", mebibytes, name,
           *file.header.model ? file.header.model : "an unknown model", remark);
    if (listing->clears && !is_busy && !delete_file(path)) {
        fprintf(stderr, "lowgemm: cannot delete %s: %s\n", name, last_error());
        listing->failures++;
    } else if (!listing->clears || !is_busy) {
        listing->files++;
        listing->mebibytes += mebibytes;
    }
    close_cache_file(&file);
}

static void visit(const char *name, void *argument) {
    Listing *listing = argument;
    char *path = joined(listing->folder, SEPARATOR, name);
    if (is_named_like_ours(name)) list_file(listing, name, path);
    free(path);
}

int run_cache(Options *options) {
    Listing listing = {.folder = find_cache(options->folder), .clears = options->clear};
    const bool is_unmade = !options->folder && is_missing(listing.folder);
    if (!is_unmade && !list_folder(listing.folder, visit, &listing))
        die("cannot read %s: %s", listing.folder, last_error());
    printf("%s%zu file%s, %.1f MiB, in %s\n", options->clear ? "deleted " : "", listing.files,
           listing.files == 1 ? "" : "s", listing.mebibytes, listing.folder);
    free(listing.folder);
    return listing.failures > 0;
}
