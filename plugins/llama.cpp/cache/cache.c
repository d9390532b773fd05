/* The weights come one by one, and each is compared with its stamp in the stored file. From the
 * first that differs, all go into a draft, which takes the stored file's place after the last. */
#include "cache/cache.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cache/hash.h"
#include "os/draft.h"
#include "os/launch.h"
#include "os/origin.h"
#include "os/pages.h"
#include "os/process.h"

/* Raise it with every change to os/cache_file.h, or to what a stamp means. The packed blocks carry
 * their own version. */
enum { FORMAT_VERSION = 3 };

enum { NAMES_TO_TRY = 8, SAMPLES = 16, SAMPLE_BYTES = 256 };

/* A guess, which decides only whether the file is read ahead. */
enum { USUAL_HOST_SHARE = 512 << 20 };

typedef struct {
    const ggml_tensor *tensor;
    size_t offset;
    char *slot; /* once it is served */
} Entry;

struct Cache {
    enum { UNOPENED, READING, WRITING, CLOSED } state;
    Remark *remark;
    char folder[PATH_BYTES], stem[PATH_BYTES - sizeof DRAFT_SUFFIX], path[PATH_BYTES];
    CacheHeader header;
    Origin origin;
    Draft draft;
    char *stored, *drafted; /* the two files' mappings, or NULL */
    bool fits_in_memory;

    size_t count, served;
    Entry *entries; /* and one without a tensor after them */
    Stamp *stamps;
};

const char *cache_folder(void) {
    const char *folder = variable(CACHE_VARIABLE);
    return *folder ? folder : NULL;
}

static size_t slot_bytes(const Entry *entry) {
    return whole_pages(packed_bytes(entry->tensor));
}

static bool fail(Cache *cache, const char *reason) {
    draft_discard(&cache->draft);
    cache->state = CLOSED;
    set_remark(cache->remark, "the cache in %s is not used: %s", cache->folder, reason);
    return false;
}

/* ---- The plan ---- */

static void plan(Cache *cache) {
    const size_t page = whole_pages(1);
    uint64_t hash = hash_bytes(FORMAT_VERSION + page, lowgemm_version(), strlen(lowgemm_version()));
    size_t offset = whole_pages(sizeof(CacheHeader) + cache->count * sizeof(Stamp));
    for (Entry *entry = cache->entries; entry->tensor; entry++) {
        const ggml_tensor *shape = entry->tensor;
        const char *type = ggml.type_name(shape->type);
        hash = hash_bytes(hash, shape->name, strlen(shape->name));
        hash = hash_bytes(hash_bytes(hash, type, strlen(type)), shape->ne, sizeof shape->ne);
        entry->offset = offset;
        offset += slot_bytes(entry);
    }
    const int64_t seal = (time(NULL) - 2) / 2 * 2; /* some file systems hold only even seconds */
    cache->header = (CacheHeader){CACHE_MAGIC, "", hash, offset, seal};
    cache->fits_in_memory = offset + least(offset, USUAL_HOST_SHARE) <= room_in_memory().bytes;
}

Cache *cache_new(const char *folder, const ggml_tensor *const *tensors, size_t count,
                 Remark *remark) {
    Cache *cache = allocate(1, sizeof *cache);
    cache->count = count;
    cache->remark = remark;
    snprintf(cache->folder, sizeof cache->folder, "%s", folder);
    cache->entries = allocate(count + 1, sizeof(Entry));
    cache->stamps = allocate(count, sizeof(Stamp));
    for (size_t i = 0; i < count; i++) cache->entries[i].tensor = tensors[i];
    plan(cache);
    return cache;
}

static void unmap(const Cache *cache, char **mapping) {
    unmap_file(*mapping, cache->header.bytes);
    *mapping = NULL;
}

void cache_free(Cache *cache) {
    if (!cache) return;
    unmap(cache, &cache->stored);
    unmap(cache, &cache->drafted);
    draft_discard(&cache->draft);
    free(cache->entries);
    free(cache->stamps);
    free(cache);
}

/* ---- Reading ---- */

/* Where memory is short, huge pages would read in an expert's neighbours too. */
static char *map(const Cache *cache, File file) {
    char *mapping = map_file(file, cache->header.bytes);
    if (mapping && cache->fits_in_memory) prefer_huge_pages(mapping, cache->header.bytes);
    return mapping;
}

/* Returns false if the name is a foreign file's. */
static bool map_stored(Cache *cache) {
    CacheFile file;
    open_cache_file(cache->path, &file);
    unmap(cache, &cache->stored);
    if (is_intact(&file) && file.header.plan == cache->header.plan &&
        file.header.bytes == cache->header.bytes)
        cache->stored = map(cache, file.file);
    close_cache_file(&file);
    return file.ownership != FOREIGN;
}

static bool find_model(Cache *cache, const char *from, size_t bytes) {
    char *model = cache->header.model;
    if (!find_origin(&cache->origin, from, bytes)) return find_open_model(from, bytes, model);
    memcpy(model, cache->origin.path, strlen(cache->origin.path));
    name_first_shard(model);
    return true;
}

/* The name comes from the model's path, so a changed model's file replaces the old one. */
static uint64_t name_for(const Cache *cache, const char *from, size_t bytes) {
    const char *model = cache->header.model;
    uint64_t name = *model ? hash_bytes(user_number(), model, strlen(model))
                           : hash_bytes(user_number(), from, bytes);
    /* With other layers on a GPU, it is another file. */
    for (size_t i = 0; i < cache->count; i++) {
        const char *weight = cache->entries[i].tensor->name;
        name = hash_bytes(name, weight, strlen(weight));
    }
    return name;
}

static bool open_stored(Cache *cache, const char *from, size_t bytes) {
    const char *doubt = doubt_about_folder(cache->folder);
    if (doubt) return fail(cache, doubt);
    if (!find_model(cache, from, bytes))
        return fail(cache, "several models are loading, and there is no telling which this is");
    const uint64_t name = name_for(cache, from, bytes);
    for (uint64_t i = 0; i < NAMES_TO_TRY; i++) {
        if (snprintf(cache->stem, sizeof cache->stem, "%s" SEPARATOR "%016zx", cache->folder,
                     name + i) >= (int)sizeof cache->stem)
            return fail(cache, "its name is too long");
        snprintf(cache->path, sizeof cache->path, "%s" CACHE_SUFFIX, cache->stem);
        if (!map_stored(cache)) continue;
        delete_replaced(cache->stem);
        cache->state = READING;
        return true;
    }
    return fail(cache, "foreign files have all of the names that it would take");
}

/* A number that changes whenever the bytes do, though it hardly reads them. 0 if there is none. */
static uint64_t identity_of(Cache *cache, const char *from, size_t bytes) {
    const Origin *origin = &cache->origin;
    FileVersion version;
    if (!find_origin(&cache->origin, from, bytes) ||
        !find_version(origin, cache->state == WRITING, &version))
        return 0;
    const uint64_t offset = origin->offset + ((uintptr_t)from - origin->start);
    uint64_t hash = hash_bytes(offset, &version, sizeof version);
    const size_t length = least(bytes, SAMPLE_BYTES);
    for (size_t i = 0; i < SAMPLES; i++)
        hash = hash_bytes(hash, from + (bytes - length) * i / (SAMPLES - 1), length);
    return hash;
}

static bool serve_at(Entry *entry, char *slot) {
    Matrices matrices = adopt(entry->tensor, slot);
    if (matrices.count) entry->slot = slot;
    release(&matrices);
    return entry->slot != NULL;
}

/* Bytes that come from no mapped file have only their contents to go by. */
static bool take_stored(Cache *cache, Entry *entry, const char *from) {
    if (!cache->stored) return false;
    const size_t index = entry - cache->entries, bytes = ggml.nbytes(entry->tensor);
    const Stamp stamp = ((const Stamp *)(cache->stored + sizeof(CacheHeader)))[index];
    const uint64_t identity = identity_of(cache, from, bytes);
    if (identity ? identity != stamp.identity : hash_bytes(0, from, bytes) != stamp.contents)
        return false;
    cache->stamps[index] = stamp;
    return serve_at(entry, cache->stored + entry->offset);
}

/* ---- Writing ---- */

static const char *copy_served(const Cache *cache) {
    const char *reason = NULL;
    for (const Entry *entry = cache->entries; !reason && entry->tensor; entry++)
        if (entry->slot)
            reason = draft_write(&cache->draft, entry->slot, slot_bytes(entry), entry->offset);
    return reason;
}

static bool begin_draft(Cache *cache) {
    const char *reason = draft_begin(&cache->draft, &cache->header);
    if (reason) return fail(cache, reason);
    say("packing %.1f MiB into %s, for later starts to map", mebibytes(cache->header.bytes),
        cache->path);
    cache->drafted = map(cache, cache->draft.file);
    if (!cache->drafted) return fail(cache, last_error());
    if ((reason = copy_served(cache))) return fail(cache, reason);
    cache->state = WRITING;
    return true;
}

/* Through memory of its own: a full disk would kill a process that wrote to a mapping. */
static bool add_to_draft(Cache *cache, Entry *entry, const char *from) {
    const size_t bytes = ggml.nbytes(entry->tensor), room = slot_bytes(entry);
    const uint64_t identity = identity_of(cache, from, bytes);
    cache->stamps[entry - cache->entries] = (Stamp){identity, hash_bytes(0, from, bytes)};
    char *packed = new_pages(room), *slot = cache->drafted + entry->offset;
    if (!packed) return fail(cache, "there is no memory to pack its largest weight in");
    prefer_huge_pages(packed, room);
    pack(entry->tensor, from, packed);
    if (cache->fits_in_memory) read_in(slot, room); /* as huge pages, which the write then fills */
    const char *reason = draft_write(&cache->draft, packed, room, entry->offset);
    free_pages(packed, room);
    if (reason) return fail(cache, reason);
    return serve_at(entry, slot) || fail(cache, lowgemm_last_error());
}

static void publish(Cache *cache) {
    const char *reason = draft_write(&cache->draft, cache->stamps, cache->count * sizeof(Stamp),
                                     sizeof(CacheHeader));
    if (!reason) reason = draft_publish(&cache->draft, &cache->header, cache->stem);
    if (reason) fail(cache, reason);
}

/* ---- A weight's way in ---- */

static bool take_or_add(Cache *cache, Entry *entry, const char *from) {
    if (cache->state == WRITING) return add_to_draft(cache, entry, from);
    if (take_stored(cache, entry, from)) return true;
    const char *reason = draft_open(&cache->draft, cache->stem);
    if (reason) return fail(cache, reason);
    if (!cache->served) { /* another process may have written it meanwhile */
        if (!map_stored(cache)) return fail(cache, "a foreign file has taken its name");
        if (take_stored(cache, entry, from)) {
            draft_discard(&cache->draft);
            return true;
        }
        unmap(cache, &cache->stored);
        delete_file(cache->path); /* the disk may not hold both */
    }
    return begin_draft(cache) && add_to_draft(cache, entry, from);
}

static void finish(Cache *cache) {
    set_remark(cache->remark, "the packed weights are mapped from %s", cache->path);
    if (cache->state == WRITING)
        publish(cache);
    else if (cache->fits_in_memory && !host.is_numa())
        read_in(cache->stored, cache->header.bytes);
    cache->state = CLOSED;
}

char *cache_serve(Cache *cache, const ggml_tensor *tensor, const char *from) {
    const size_t bytes = ggml.nbytes(tensor);
    Entry *entry = cache->entries;
    while (entry->tensor && entry->tensor != tensor) entry++;
    if (!entry->tensor || cache->state == CLOSED) return NULL;
    if (cache->state == UNOPENED && !open_stored(cache, from, bytes)) return NULL;
    if (!take_or_add(cache, entry, from)) return NULL;
    /* The host maps the model's file for good, and its pages would push ours out. */
    if (find_origin(&cache->origin, from, bytes)) drop_pages(from, bytes);
    if (++cache->served == cache->count) finish(cache);
    return entry->slot;
}

void cache_abandon(Cache *cache) {
    if (cache->state != CLOSED) fail(cache, "the host changed a weight while it loaded");
}
