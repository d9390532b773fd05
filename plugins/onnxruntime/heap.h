/* Keeps the originals that the runtime has freed from staying resident beside their packed form. */
#ifndef LOWGEMM_ORT_HEAP_H
#define LOWGEMM_ORT_HEAP_H

#include <stddef.h>

/* Call before packing a matrix whose original, of that size, the runtime will free. */
void trim_heap(size_t bytes);

#endif
