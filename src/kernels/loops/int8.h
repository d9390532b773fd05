/* Each class's integer kernel, which streams or runs passes by the size of the batch. */
#ifndef LOWGEMM_INT8_H
#define LOWGEMM_INT8_H

#include "kernels/loops/int8_pass.h"
#include "kernels/loops/int8_stream.h"

/* A lone vector of columns would fill a stream's tile with copies of itself. */
static void run_int8(const Task *task, Stream *const *streams, void (*multiply)(Pass *pass)) {
    if (task->rows <= STREAMED_BATCH && task->strips * VECTORS_PER_STRIP > 1)
        run_streams(task, streams);
    else
        run_passes(task, INT8_VECTORS, sizeof(Int8Span), multiply);
}

/* clang-format off */
#define FOR_EACH_HEIGHT(X, name) \
    X(name, 1) X(name, 2) X(name, 3) X(name, 4) X(name, 5) X(name, 6) X(name, 7) X(name, 8)
/* clang-format on */
_Static_assert(STREAM_ROWS <= 8, "every height of stream must be listed");

#define DEFINE_STREAM(name, rows)                                                                  \
    static void stream##rows##_##name(const Task *task, size_t stride) {                           \
        if ((rows) <= STREAM_ROWS) stream(&CLASSES[CLASS_##name], rows, task, stride);             \
    }
#define STREAM_ENTRY(name, rows) stream##rows##_##name,

#define DEFINE_INT8_KERNEL(name, ...)                                                              \
    FOR_EACH_HEIGHT(DEFINE_STREAM, name)                                                           \
    static void pass_##name(Pass *pass) {                                                          \
        int8_pass(&CLASSES[CLASS_##name], pass);                                                   \
    }                                                                                              \
    static void int8_##name(const Task *task) {                                                    \
        static Stream *const streams[] = {FOR_EACH_HEIGHT(STREAM_ENTRY, name)};                    \
        run_int8(task, streams, pass_##name);                                                      \
    }
FOR_EACH_CLASS(DEFINE_INT8_KERNEL)

#endif
