/* Memory by the page. */
#ifndef LOWGEMM_LLAMA_PAGES_H
#define LOWGEMM_LLAMA_PAGES_H

#include <stddef.h>

size_t whole_pages(size_t bytes);

/* Zeros, which munmap() frees. NULL if there is no memory. */
char *new_pages(size_t bytes);

/* They spare decode its TLB misses, but are too coarse for --numa to place. */
void ask_for_huge_pages(char *start, size_t bytes);

/* Else the kernel may fill dropped pages in again, to make a huge one. */
void refuse_huge_pages(char *start, size_t bytes);

/* Gives up the pages that lie wholly inside. Private ones then read as zeros. */
void drop_pages(const char *start, size_t bytes);

/* Maps a file's pages now, and not at their first use. `start` is a page's. */
void read_in(char *start, size_t bytes);

#endif
