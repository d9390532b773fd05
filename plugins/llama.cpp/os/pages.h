/* Memory by the page. Where a range need not be whole pages, only those wholly inside it count. */
#ifndef LOWGEMM_LLAMA_PAGES_H
#define LOWGEMM_LLAMA_PAGES_H

#include "os/basics.h"

size_t whole_pages(size_t bytes);

/* Zeros. NULL if there is no memory. */
char *new_pages(size_t bytes);
void free_pages(char *pages, size_t bytes);

/* Pages that are read-only but while they are filled, so that ulimit -d does not count them.
 * Windows only reserves them until then, so they must not be read first. Unsealing fails if the
 * limit allows no more. Within new_sealed_pages(), it can take whole huge pages, so that those can
 * be had. */
char *new_sealed_pages(size_t bytes);
bool unseal(char *start, size_t bytes);
bool unseal_within(char *pages, size_t bytes, size_t offset, size_t part_bytes);
void seal(char *pages, size_t bytes);

/* Gives pages up. Private ones then read as zeros. */
void drop_pages(const char *start, size_t bytes);

/* Gives them up, and makes any access a fault until they are opened again. */
void fence_pages(char *start, size_t bytes);
bool open_pages(char *start, size_t bytes);

/* Maps the same part of a file again, from the start of `from`'s page, or gives NULL. It must be a
 * shared mapping's. */
char *alias_pages(const char *from, size_t bytes);

/* Puts a writable copy in the place of a file's pages. */
bool make_pages_private(char *pages, size_t bytes);

/* Returns NULL, or why it failed. */
const char *lock_pages(const char *start, size_t bytes);

void ask_for_huge_pages(const char *start, size_t bytes);

/* Else the kernel may fill dropped pages in again, to make a huge one. */
void refuse_huge_pages(const char *start, size_t bytes);

/* Maps a file's pages now, and not at their first use. */
void read_in(char *start, size_t bytes);

#endif
