include(CheckCSourceCompiles)
include(GNUInstallDirs)

# Made-up weights, activations and attention, guard pages and float64 results. The C tests use it too.
file(GLOB sources CONFIGURE_DEPENDS base/*.c samples/*.c)
add_library(lowgemm_samples STATIC ${sources})
target_include_directories(lowgemm_samples PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(lowgemm_samples PUBLIC lowgemm_static $<$<BOOL:${UNIX}>:m>)

file(GLOB sources CONFIGURE_DEPENDS *.c bench/*.c check/*.c options/*.c)
add_executable(lowgemm_cli ${sources})
target_link_libraries(lowgemm_cli PRIVATE lowgemm_samples)
set_target_properties(lowgemm_cli PROPERTIES OUTPUT_NAME lowgemm
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(LOWGEMM_OPENMP AND TARGET OpenMP::OpenMP_C)
    target_link_libraries(lowgemm_cli PRIVATE OpenMP::OpenMP_C)
endif()
set(plug_in ${PROJECT_SOURCE_DIR}/plugins/llama.cpp)
target_include_directories(lowgemm_cli PRIVATE ${plug_in})
if(lowgemm_host_system)
    file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    file(GLOB sources CONFIGURE_DEPENDS run/*.c run/${lowgemm_host_system}/*.c)
    set(os ${plug_in}/os)
    target_sources(lowgemm_cli PRIVATE ${sources} ${os}/launch.c ${os}/cache_file.c
                   ${os}/${lowgemm_host_system}/files.c ${os}/${lowgemm_host_system}/variables.c)
    target_compile_definitions(lowgemm_cli PRIVATE _GNU_SOURCE STARTS_PROGRAMS
                               PROGRAMS_TO_LIBRARIES="${to_libraries}")
endif()
if(MINGW)
    target_link_libraries(lowgemm_cli PRIVATE -municode -static ws2_32)
endif()

foreach(target lowgemm_samples lowgemm_cli)
    lowgemm_warnings(${target})
    # The data, and so the hashes of `check`, must be the same on every machine.
    target_compile_options(${target} PRIVATE $<$<NOT:$<C_COMPILER_ID:MSVC>>:-ffp-contract=off>)
    target_compile_definitions(${target} PRIVATE _DEFAULT_SOURCE)
endforeach()

# An old assembler builds the command without the peak loops that it cannot spell.
function(lowgemm_probe_assembler name instruction)
    set(CMAKE_REQUIRED_QUIET ON)
    check_c_source_compiles("int main(void) { __asm__(\"${instruction}\"); }" LOWGEMM_AS_${name})
    if(LOWGEMM_AS_${name})
        target_compile_definitions(lowgemm_cli PRIVATE ASSEMBLES_${name})
    endif()
endfunction()
lowgemm_probe_assembler(AVXVNNI "{vex} vpdpbusd %ymm0, %ymm0, %ymm0")
lowgemm_probe_assembler(AVX512VNNI "vpdpbusd %zmm0, %zmm0, %zmm0")
