# The plug-in links nothing of ONNX Runtime, and needs only two of its headers.
set(suffixes include include/onnxruntime include/onnxruntime/core/session
    onnxruntime onnxruntime/core/session)
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h
    HINTS ${ONNXRUNTIME_ROOT} ENV ONNXRUNTIME_ROOT ENV CONDA_PREFIX PATH_SUFFIXES ${suffixes})

# pip hides what a build prints, so a wheel must not go without the plug-in if that can be helped.
if(SKBUILD AND NOT ONNXRUNTIME_INCLUDE_DIR AND NOT ONNXRUNTIME_ROOT AND NOT DEFINED ENV{ONNXRUNTIME_ROOT})
    set(fetched ${CMAKE_CURRENT_BINARY_DIR}/runtime)
    message(STATUS "Fetching ONNX Runtime's headers from conda-forge")
    execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/fetch_runtime.py
        ${fetched} linux-64 TIMEOUT 300) # the headers are the same on every platform
    find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h HINTS ${fetched} PATH_SUFFIXES ${suffixes})
endif()

set(api_version 0)
if(EXISTS "${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h")
    file(STRINGS "${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h" definition
        REGEX "^#define ORT_API_VERSION ")
    string(REGEX MATCH "[0-9]+" api_version "${definition}")
endif()
if(api_version LESS 24)
    unset(ONNXRUNTIME_INCLUDE_DIR CACHE)
    set(severity WARNING)
    if(LOWGEMM_ONNXRUNTIME)
        set(severity FATAL_ERROR)
    endif()
    message(${severity} "lowgemm: cannot build the ONNX Runtime plug-in without the headers of "
        "version 1.24 or later. Install conda-forge's onnxruntime-cpp or unpack a release archive "
        "of ONNX Runtime, and set ONNXRUNTIME_ROOT to its folder.")
    return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(lowgemm_onnxruntime MODULE ${sources})
target_include_directories(lowgemm_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_include_directories(lowgemm_onnxruntime PRIVATE .)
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
