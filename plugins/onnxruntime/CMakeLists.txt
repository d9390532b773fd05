# The plug-in links nothing of ONNX Runtime, and needs only two of its headers.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h
    HINTS ${ONNXRUNTIME_ROOT} ENV ONNXRUNTIME_ROOT ENV CONDA_PREFIX
    PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session
        onnxruntime onnxruntime/core/session)

set(api_version 0)
if(EXISTS "${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h")
    file(STRINGS "${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h" definition
        REGEX "^#define ORT_API_VERSION ")
    string(REGEX MATCH "[0-9]+" api_version "${definition}")
endif()
if(api_version LESS 24)
    unset(ONNXRUNTIME_INCLUDE_DIR CACHE)
    set(severity NOTICE)
    if(LOWGEMM_ONNXRUNTIME)
        set(severity FATAL_ERROR)
    endif()
    message(${severity} "lowgemm: cannot build the ONNX Runtime plug-in without the headers of "
        "version 1.24 or later. Install conda-forge's onnxruntime-cpp or unpack a release archive "
        "of ONNX Runtime, and set ONNXRUNTIME_ROOT to its folder.")
    return()
endif()

add_library(lowgemm_onnxruntime MODULE
    add_kernel.c directory.c factory.c heap.c host.c kernels.c layer.c node.c product_kernel.c
    provider.c settings.c)
target_include_directories(lowgemm_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_include_directories(lowgemm_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(lowgemm_onnxruntime PRIVATE lowgemm::static $<$<PLATFORM_ID:Linux>:m>)
target_link_options(lowgemm_onnxruntime PRIVATE
    $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL,--as-needed>)
set_target_properties(lowgemm_onnxruntime PROPERTIES
    C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
lowgemm_warnings(lowgemm_onnxruntime)

if(LOWGEMM_PYTHON)
    install(TARGETS lowgemm_onnxruntime LIBRARY DESTINATION lowgemm
        COMPONENT python EXCLUDE_FROM_ALL)
elseif(LOWGEMM_INSTALL)
    include(GNUInstallDirs)
    install(TARGETS lowgemm_onnxruntime LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
