/* ort_shared_weights PLUG_IN MODEL: four sessions share one container of prepacked weights, and
 * replace the scalar "scale" with 1 to 4. The second and fourth have the plug-in. Once all are
 * made, each multiplies a row of 32 ones, and prints its scalar output "sum". */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { K = 32, SESSIONS = 4 };

static const char provider[] = "LowgemmExecutionProvider";
static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (!status) return;
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
}

static OrtValue *view(float *values, int64_t count) {
    OrtMemoryInfo *cpu = NULL;
    OrtValue *value = NULL;
    check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));
    check(ort->CreateTensorWithDataAsOrtValue(cpu, values, (size_t)count * sizeof *values, &count,
                                              1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &value));
    ort->ReleaseMemoryInfo(cpu);
    return value;
}

static void add_lowgemm(OrtEnv *env, OrtSessionOptions *options) {
    const OrtEpDevice *const *devices = NULL;
    size_t count = 0;
    const char *keys[] = {"log_severity_level"}, *values[] = {"1"};
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (!strcmp(ort->EpDevice_EpName(devices[i]), provider))
            check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, keys,
                                                                values, 1));
}

static void run(OrtSession *session) {
    float ones[K], *sum = NULL;
    for (size_t i = 0; i < K; i++) ones[i] = 1;
    OrtValue *x = view(ones, K), *y = NULL;
    check(ort->Run(session, NULL, (const char *[]){"x"}, (const OrtValue *[]){x}, 1,
                   (const char *[]){"sum"}, 1, &y));
    check(ort->GetTensorMutableData(y, (void **)&sum));
    printf("%g\n", (double)*sum);
    ort->ReleaseValue(x);
    ort->ReleaseValue(y);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    OrtEnv *env = NULL;
    OrtPrepackedWeightsContainer *container = NULL;
    OrtSession *sessions[SESSIONS];
    OrtValue *replacements[SESSIONS];
    float scales[SESSIONS] = {1, 2, 3, 4};
    ort = OrtGetApiBase()->GetApi(24);
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "host", &env));
    check(ort->RegisterExecutionProviderLibrary(env, provider, argv[1]));
    check(ort->CreatePrepackedWeightsContainer(&container));
    for (size_t i = 0; i < SESSIONS; i++) {
        OrtSessionOptions *options = NULL;
        replacements[i] = view(&scales[i], 1);
        check(ort->CreateSessionOptions(&options));
        check(ort->AddInitializer(options, "scale", replacements[i]));
        if (i % 2) add_lowgemm(env, options);
        check(ort->CreateSessionWithPrepackedWeightsContainer(env, argv[2], options, container,
                                                              &sessions[i]));
        ort->ReleaseSessionOptions(options);
    }
    for (size_t i = 0; i < SESSIONS; i++) {
        run(sessions[i]);
        ort->ReleaseSession(sessions[i]);
        ort->ReleaseValue(replacements[i]);
    }
    ort->ReleasePrepackedWeightsContainer(container);
    ort->ReleaseEnv(env);
    return 0;
}
