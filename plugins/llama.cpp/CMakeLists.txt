# The plug-in needs nothing of ggml to build. Any process may have it preloaded, so it brings in no
# C++ or OpenMP runtime, which would take the place of the host's own.
file(GLOB sources CONFIGURE_DEPENDS */*.c os/${lowgemm_host_system}/*.c)
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "join/preload.c$")
endif()
add_library(lowgemm_ggml MODULE ${sources})
add_dependencies(lowgemm_ggml lowgemm_static)
target_include_directories(lowgemm_ggml PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(lowgemm_ggml PRIVATE _GNU_SOURCE)
# After the user's own flags: the plug-in's tests of its host must see NaN.
target_compile_options(lowgemm_ggml PRIVATE -fno-fast-math)
target_link_libraries(lowgemm_ggml PRIVATE $<TARGET_FILE:lowgemm_static> m)
target_link_options(lowgemm_ggml PRIVATE LINKER:--exclude-libs,ALL,--gc-sections)
set_target_properties(lowgemm_ggml PROPERTIES OUTPUT_NAME ggml-lowgemm C_VISIBILITY_PRESET hidden
                                              LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(WIN32)
  target_link_options(lowgemm_ggml PRIVATE -static)
  set_target_properties(lowgemm_ggml PROPERTIES PREFIX "")
else()
  target_link_libraries(lowgemm_ggml PRIVATE -pthread ${CMAKE_DL_LIBS})
  # It is never unloaded, since the host keeps pointers into it.
  target_link_options(lowgemm_ggml PRIVATE LINKER:-z,nodelete)
endif()
lowgemm_warnings(lowgemm_ggml)
