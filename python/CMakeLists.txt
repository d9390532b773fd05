find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

Python_add_library(lowgemm_python MODULE attention.c batch.c export.c extension.c linear.c
                   recurrent.c route.c signals.c tensor.c)
target_compile_definitions(lowgemm_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(lowgemm_python PRIVATE lowgemm::static)
set_target_properties(lowgemm_python PROPERTIES OUTPUT_NAME _core C_VISIBILITY_PRESET hidden)
if(NOT WIN32)
  set_target_properties(lowgemm_python PROPERTIES SUFFIX .abi3.so)
endif()
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Another copy of the library in the process must not stand in for this one's functions.
  target_link_options(lowgemm_python PRIVATE LINKER:--exclude-libs,ALL)
endif()
lowgemm_warnings(lowgemm_python)

# The component "python" is all that goes into the package, and a plain install leaves it out.
set(in_package DESTINATION lowgemm COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS lowgemm_python LIBRARY ${in_package})
install(FILES ../plugins/onnxruntime/qmoe/schema.def RENAME qmoe_schema.def ${in_package})
if(TARGET lowgemm_cli)
  install(TARGETS lowgemm_cli RUNTIME ${in_package})
  install(FILES _lowgemm_command.py DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
endif()
if(TARGET lowgemm_ggml)
  install(TARGETS lowgemm_ggml LIBRARY ${in_package})
else()
  message(WARNING "lowgemm: this package will lack the llama.cpp plug-in, which needs 64-bit Linux "
                  "and the option LOWGEMM_LLAMA_CPP.")
endif()
