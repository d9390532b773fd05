/* ort_host PLUG_IN MODEL: multiplies a row of 512 ones, and writes the 256 floats to stdout. */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { K = 512, N = 256 };

static const char provider[] = "LowgemmExecutionProvider";
static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (!status) return;
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
}

static void add_lowgemm(OrtEnv *env, OrtSessionOptions *options, const char *library) {
    const OrtEpDevice *const *devices = NULL;
    size_t count = 0;
    const char *keys[] = {"compute"}, *values[] = {"int16"};
    check(ort->RegisterExecutionProviderLibrary(env, provider, library));
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (!strcmp(ort->EpDevice_EpName(devices[i]), provider))
            check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, keys,
                                                                values, 1));
}

static void run(OrtSession *session) {
    OrtAllocator *allocator = NULL;
    OrtValue *x = NULL, *y = NULL;
    float *values = NULL;
    check(ort->GetAllocatorWithDefaultOptions(&allocator));
    check(ort->CreateTensorAsOrtValue(allocator, (int64_t[]){K}, 1,
                                      ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &x));
    check(ort->GetTensorMutableData(x, (void **)&values));
    for (size_t i = 0; i < K; i++) values[i] = 1;
    check(ort->Run(session, NULL, (const char *[]){"x"}, (const OrtValue *[]){x}, 1,
                   (const char *[]){"sum"}, 1, &y));
    check(ort->GetTensorMutableData(y, (void **)&values));
    fwrite(values, sizeof *values, N, stdout);
    ort->ReleaseValue(x);
    ort->ReleaseValue(y);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    OrtEnv *env = NULL;
    OrtSessionOptions *options = NULL;
    OrtSession *session = NULL;
    ort = OrtGetApiBase()->GetApi(24);
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "host", &env));
    check(ort->CreateSessionOptions(&options));
    add_lowgemm(env, options, argv[1]);
    check(ort->CreateSession(env, argv[2], options, &session));
    run(session);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    check(ort->UnregisterExecutionProviderLibrary(env, provider));
    ort->ReleaseEnv(env);
    return 0;
}
