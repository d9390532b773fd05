/* glibc keeps freed blocks of up to 32 MiB for later calls of malloc, but packed weights lie
 * outside its heap and never reuse them. */
#include "heap.h"

#include <stdatomic.h>
#include <stdlib.h>

#ifdef __GLIBC__
#include <malloc.h>

/* A trim walks every free block, so small matrices share one. */
enum { BYTES_PER_TRIM = 16 << 20 };

void trim_heap(size_t bytes) {
    static atomic_size_t untrimmed;
    if (atomic_fetch_add(&untrimmed, bytes) < BYTES_PER_TRIM) return;
    atomic_store(&untrimmed, bytes);
    malloc_trim(0);
}
#else
void trim_heap(size_t bytes) {
    (void)bytes;
}
#endif
