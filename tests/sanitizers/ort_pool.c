/* Stands between ONNX Runtime and the plug-in. The runtime is not instrumented, so this tells
 * ThreadSanitizer the order that its parallel-for gives: tasks follow the call and precede its
 * return, and have no order among themselves. */
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <sanitizer/tsan_interface.h>

static const OrtApi *runtime;
static OrtApi annotated;

typedef struct {
    void (*task)(void *, size_t);
    void *argument;
    char start, end;
} Loop;

static void run_task(void *argument, size_t index) {
    Loop *loop = argument;
    __tsan_acquire(&loop->start);
    loop->task(loop->argument, index);
    __tsan_release(&loop->end);
}

static OrtStatus *parallel_for(const OrtKernelContext *context, void (*task)(void *, size_t),
                               size_t count, size_t batches, void *argument) {
    Loop loop = {task, argument, 0, 0};
    __tsan_release(&loop.start);
    OrtStatus *status =
        runtime->KernelContext_ParallelFor(context, run_task, count, batches, &loop);
    __tsan_acquire(&loop.end);
    return status;
}

static const OrtApi *get_api(uint32_t version) {
    (void)version;
    return &annotated;
}

static void *of_plug_in(const char *name) {
    return dlsym(dlopen(PLUG_IN, RTLD_NOW), name);
}

OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                             OrtEpFactory **factories, size_t most, size_t *count) {
    runtime = base->GetApi(ORT_API_VERSION);
    annotated = *runtime;
    annotated.KernelContext_ParallelFor = parallel_for;
    const OrtApiBase ours = {get_api, base->GetVersionString};
    const CreateEpApiFactoriesFn create = of_plug_in(__func__);
    return create(name, &ours, logger, factories, most, count);
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
    const ReleaseEpApiFactoryFn release = of_plug_in(__func__);
    return release(factory);
}
