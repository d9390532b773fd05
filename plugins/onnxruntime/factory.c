/* The plug-in's entry points. It offers one device, the CPU, and uses the runtime's own memory. */
#include "provider.h"

#include <string.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

static const char *ORT_API_CALL get_name(const OrtEpFactory *factory) {
    (void)factory;
    return PROVIDER_NAME;
}

static const char *ORT_API_CALL get_vendor(const OrtEpFactory *factory) {
    (void)factory;
    return "lowgemm";
}

static uint32_t ORT_API_CALL get_vendor_id(const OrtEpFactory *factory) {
    (void)factory;
    return 0;
}

static const char *ORT_API_CALL get_version(const OrtEpFactory *factory) {
    (void)factory;
    return lowgemm_version();
}

static OrtStatus *ORT_API_CALL get_devices(OrtEpFactory *factory,
                                           const OrtHardwareDevice *const *hardware, size_t count,
                                           OrtEpDevice **devices, size_t room, size_t *found) {
    *found = 0;
    for (size_t i = 0; i < count && room && !*found; i++) {
        if (ort->HardwareDevice_Type(hardware[i]) != OrtHardwareDeviceType_CPU) continue;
        TRY(ort_ep->CreateEpDevice(factory, hardware[i], NULL, NULL, devices));
        *found = 1;
    }
    return NULL;
}

static OrtStatus *ORT_API_CALL create_ep(OrtEpFactory *factory,
                                         const OrtHardwareDevice *const *hardware,
                                         const OrtKeyValuePairs *const *metadata, size_t count,
                                         const OrtSessionOptions *options, const OrtLogger *logger,
                                         OrtEp **provider) {
    (void)factory, (void)hardware, (void)metadata, (void)count;
    return create_provider(options, logger, provider);
}

static void ORT_API_CALL release_ep(OrtEpFactory *factory, OrtEp *provider) {
    (void)factory;
    release_provider(provider);
}

static OrtStatus *ORT_API_CALL no_data_transfer(OrtEpFactory *factory,
                                                OrtDataTransferImpl **transfer) {
    (void)factory;
    *transfer = NULL;
    return NULL;
}

static bool ORT_API_CALL no_streams(const OrtEpFactory *factory) {
    (void)factory;
    return false;
}

static OrtEpFactory the_factory = {
    .ort_version_supported = API_VERSION,
    .GetName = get_name,
    .GetVendor = get_vendor,
    .GetVendorId = get_vendor_id,
    .GetVersion = get_version,
    .GetSupportedDevices = get_devices,
    .CreateEp = create_ep,
    .ReleaseEp = release_ep,
    .CreateDataTransfer = no_data_transfer,
    .IsStreamAware = no_streams,
};

EXPORT OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                                    const OrtLogger *logger, OrtEpFactory **factories, size_t room,
                                    size_t *count) {
    (void)registered_name, (void)logger;
    const OrtEpApi *earlier_runtime = ort_ep;
    const OrtApi *api = base->GetApi(API_VERSION);
    ort = api ? api : base->GetApi(1); /* enough to return an error */
    if (!api) return fail("expected ONNX Runtime 1.24 or later, got %s", base->GetVersionString());
    if (!room) return fail("the runtime has no room for another provider");
    ort_ep = ort->GetEpApi();
    if (earlier_runtime &&
        earlier_runtime != ort_ep) /* to standard error: genai logs no warnings */
        say(&(Log){.shown = ORT_LOGGING_LEVEL_FATAL}, ORT_LOGGING_LEVEL_WARNING,
            "a second ONNX Runtime has loaded this library, so sessions of the first are no longer "
            "safe; give each runtime its own copy of the file, as genai_model() does");
    ort_is_1_24 = !strncmp(base->GetVersionString(), "1.24.", strlen("1.24."));
    factories[0] = &the_factory;
    *count = 1;
    return NULL;
}

EXPORT OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
    (void)factory;
    return NULL;
}
