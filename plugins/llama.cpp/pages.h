/* Memory by the page. */
#ifndef LOWGEMM_LLAMA_PAGES_H
#define LOWGEMM_LLAMA_PAGES_H

#include <stdbool.h>
#include <stddef.h>

size_t whole_pages(size_t bytes);

/* Zeros, which munmap() frees. NULL if there is no memory. */
char *new_pages(size_t bytes);

/* Pages that are read-only but while they are filled. Within new_sealed_pages(), unsealing takes
 * whole huge pages, so that those can be had. It fails if ulimit -d allows no more. */
char *new_sealed_pages(size_t bytes);
bool unseal_within(char *pages, size_t all_bytes, size_t offset, size_t bytes);
bool unseal(char *start, size_t bytes);
void seal(char *start, size_t bytes);

/* They spare decode its TLB misses, but are too coarse for --numa to place. */
void ask_for_huge_pages(char *start, size_t bytes);

/* Else the kernel may fill dropped pages in again, to make a huge one. */
void refuse_huge_pages(char *start, size_t bytes);

/* Gives up the pages that lie wholly inside. Private ones then read as zeros. */
void drop_pages(const char *start, size_t bytes);

/* Maps a file's pages now, and not at their first use. `start` is a page's. */
void read_in(char *start, size_t bytes);

#endif
