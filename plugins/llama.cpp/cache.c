/* The weights come one by one, and each is compared with its stamp in the stored file. From the
 * first that differs, all go into a draft, which takes the stored file's place after the last. */
#include "cache.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "draft.h"
#include "hash.h"
#include "origin.h"
#include "pages.h"
#include "process.h"

/* Raise it with every change to cache_file.h, or to what a stamp means. The packed blocks carry
 * their own version. */
enum { FORMAT_VERSION = 2 };

enum { NAMES_TO_TRY = 8 };

/* A guess, which decides only whether the file is read ahead. */
enum { USUAL_HOST_SHARE = 512 << 20 };

typedef struct {
    const Weight *weight;
    size_t offset;
    bool is_served;
} Entry;

struct Cache {
    enum { UNOPENED, READING, WRITING, CLOSED } state;
    Remark *remark;
    char *folder, stem[PATH_MAX - sizeof DRAFT_SUFFIX], path[PATH_MAX];
    CacheHeader header;
    Origin origin;
    Draft draft;
    char *stored, *drafted; /* the two files' mappings, or NULL */
    bool fits_in_memory;

    size_t count, served;
    Entry *entries; /* and one without a weight after them */
    Stamp *stamps;
};

const char *cache_folder(void) {
    const char *folder = getenv(CACHE_VARIABLE);
    return folder && *folder ? folder : NULL;
}

static size_t slot_bytes(const Entry *entry) {
    return whole_pages(weight_slot_bytes(&entry->weight->shape));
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
    for (Entry *entry = cache->entries; entry->weight; entry++) {
        const Tensor *shape = &entry->weight->shape;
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

static bool belongs_in_cache(const Weight *weight) {
    return !weight->is_only_looked_up && can_pack_whole(&weight->shape);
}

Cache *cache_new(const char *folder, const Weight *weights, Remark *remark) {
    Cache *cache = calloc(1, sizeof *cache);
    if (!cache) return NULL;
    for (const Weight *weight = weights; weight; weight = weight->next)
        cache->count += belongs_in_cache(weight);
    cache->remark = remark;
    cache->folder = strdup(folder);
    cache->entries = calloc(cache->count + 1, sizeof(Entry));
    cache->stamps = calloc(cache->count + 1, sizeof(Stamp));
    if (!cache->folder || !cache->entries || !cache->stamps) {
        cache_free(cache);
        return NULL;
    }
    Entry *entry = cache->entries + cache->count; /* the list starts with the newest */
    for (const Weight *weight = weights; weight; weight = weight->next)
        if (belongs_in_cache(weight)) (--entry)->weight = weight;
    plan(cache);
    return cache;
}

static void unmap(const Cache *cache, char **mapping) {
    if (*mapping) munmap(*mapping, cache->header.bytes);
    *mapping = NULL;
}

void cache_free(Cache *cache) {
    if (!cache) return;
    draft_discard(&cache->draft);
    unmap(cache, &cache->stored);
    unmap(cache, &cache->drafted);
    free(cache->folder);
    free(cache->entries);
    free(cache->stamps);
    free(cache);
}

/* ---- Reading ---- */

/* Private, so that a weight can be changed without its file. Huge pages spare decode its TLB
 * misses, but where memory is short they would read in an expert's neighbours too. */
static char *map(const Cache *cache, int descriptor) {
    char *mapping = mmap(NULL, cache->header.bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapping == MAP_FAILED) return NULL;
    if (cache->fits_in_memory) ask_for_huge_pages(mapping, cache->header.bytes);
    return mapping;
}

/* Returns false if the name is a foreign file's. */
static bool map_stored(Cache *cache) {
    CacheFile file;
    open_cache_file(cache->path, &file);
    unmap(cache, &cache->stored);
    if (is_intact(&file) && file.header.plan == cache->header.plan &&
        file.header.bytes == cache->header.bytes)
        cache->stored = map(cache, file.descriptor);
    if (file.ownership == OURS) close(file.descriptor);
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
    uint64_t name =
        *model ? hash_bytes(geteuid(), model, strlen(model)) : hash_bytes(geteuid(), from, bytes);
    /* With other layers on a GPU, it is another file. */
    for (size_t i = 0; i < cache->count; i++) {
        const char *weight = cache->entries[i].weight->shape.name;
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
        if (snprintf(cache->stem, sizeof cache->stem, "%s/%016zx", cache->folder, name + i) >=
            (int)sizeof cache->stem)
            return fail(cache, strerror(ENAMETOOLONG));
        snprintf(cache->path, sizeof cache->path, "%s" CACHE_SUFFIX, cache->stem);
        if (!map_stored(cache)) continue;
        cache->state = READING;
        return true;
    }
    return fail(cache, "foreign files have all of the names that it would take");
}

static uint64_t identity_of(Cache *cache, const char *from, size_t bytes) {
    if (!find_origin(&cache->origin, from, bytes)) return 0;
    return identity_in(&cache->origin, from, bytes, cache->state == WRITING);
}

/* Bytes that come from no mapped file have only their contents to go by. */
static bool take_stored(Cache *cache, const Entry *entry, Weight *weight, const char *from) {
    if (!cache->stored) return false;
    const size_t index = entry - cache->entries, bytes = weight_source_bytes(weight);
    const Stamp stamp = ((const Stamp *)(cache->stored + sizeof(CacheHeader)))[index];
    const uint64_t identity = identity_of(cache, from, bytes);
    if (identity ? identity != stamp.identity : hash_bytes(0, from, bytes) != stamp.contents)
        return false;
    cache->stamps[index] = stamp;
    return weight_adopt(weight, cache->stored + entry->offset);
}

/* ---- Writing ---- */

static const char *copy_served(const Cache *cache) {
    const char *reason = NULL;
    for (Entry *entry = cache->entries; !reason && entry->weight; entry++) {
        if (!entry->is_served) continue;
        if (!entry->weight->slot_is_read_only) return "the host changed a weight while it loaded";
        reason = draft_write(&cache->draft, entry->weight->slot, slot_bytes(entry), entry->offset);
    }
    return reason;
}

static bool begin_draft(Cache *cache) {
    const char *reason = draft_begin(&cache->draft, &cache->header);
    if (reason) return fail(cache, reason);
    say("packing %.1f MiB into %s, for later starts to map", mebibytes(cache->header.bytes),
        cache->path);
    cache->drafted = map(cache, cache->draft.descriptor);
    if (!cache->drafted) return fail(cache, strerror(errno));
    if ((reason = copy_served(cache))) return fail(cache, reason);
    cache->state = WRITING;
    return true;
}

/* Through memory of its own: a full disk would kill a process that wrote to a mapping. */
static bool add_to_draft(Cache *cache, const Entry *entry, Weight *weight, const char *from) {
    const size_t bytes = weight_source_bytes(weight), room = slot_bytes(entry);
    const uint64_t identity = identity_of(cache, from, bytes);
    cache->stamps[entry - cache->entries] = (Stamp){identity, hash_bytes(0, from, bytes)};
    char *packed = new_pages(room), *slot = cache->drafted + entry->offset;
    if (!packed) return fail(cache, "there is no memory to pack its largest weight in");
    pack(&weight->shape, from, packed, host.packing_threads);
    if (cache->fits_in_memory) read_in(slot, room); /* as huge pages, which the write then fills */
    const char *reason = draft_write(&cache->draft, packed, room, entry->offset);
    munmap(packed, room);
    if (reason) return fail(cache, reason);
    return weight_adopt(weight, slot) || fail(cache, lowgemm_last_error());
}

static void publish(Cache *cache) {
    const char *reason = draft_write(&cache->draft, cache->stamps, cache->count * sizeof(Stamp),
                                     sizeof(CacheHeader));
    if (!reason) reason = draft_publish(&cache->draft, &cache->header, cache->path);
    if (reason) fail(cache, reason);
}

/* ---- A weight's way in ---- */

static bool take_or_add(Cache *cache, const Entry *entry, Weight *weight, const char *from) {
    if (cache->state == WRITING) return add_to_draft(cache, entry, weight, from);
    if (take_stored(cache, entry, weight, from)) return true;
    const char *reason = draft_open(&cache->draft, cache->stem);
    if (reason) return fail(cache, reason);
    if (!cache->served) { /* another process may have written it meanwhile */
        if (!map_stored(cache)) return fail(cache, "a foreign file has taken its name");
        if (take_stored(cache, entry, weight, from)) {
            draft_discard(&cache->draft);
            return true;
        }
        unmap(cache, &cache->stored);
        unlink(cache->path); /* the disk may not hold both */
    }
    return begin_draft(cache) && add_to_draft(cache, entry, weight, from);
}

static void finish(Cache *cache) {
    set_remark(cache->remark, "the packed weights are mapped from %s", cache->path);
    if (cache->state == WRITING)
        publish(cache);
    else if (cache->fits_in_memory && !host.is_numa())
        read_in(cache->stored, cache->header.bytes);
    cache->state = CLOSED;
}

bool cache_serve(Cache *cache, Weight *weight, const char *from) {
    const size_t bytes = weight_source_bytes(weight);
    Entry *entry = cache->entries;
    while (entry->weight && entry->weight != weight) entry++;
    if (!entry->weight || cache->state == CLOSED) return false;
    if (cache->state == UNOPENED && !open_stored(cache, from, bytes)) return false;
    if (!take_or_add(cache, entry, weight, from)) return false;
    /* The host maps the model's file for good, and its pages would push ours out. */
    if (cache->stamps[entry - cache->entries].identity && find_origin(&cache->origin, from, bytes))
        drop_pages(from, bytes);
    entry->is_served = true;
    if (++cache->served == cache->count) finish(cache);
    return true;
}
