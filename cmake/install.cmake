# Installs the libraries so that find_package(lowgemm) and pkg-config find them under any prefix.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS lowgemm_static lowgemm_shared EXPORT lowgemm INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(LOWGEMM_CLI)
  install(TARGETS lowgemm_cli)
endif()
if(TARGET lowgemm_ggml)
  install(TARGETS lowgemm_ggml LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(FILES include/lowgemm.h TYPE INCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/lowgemm)
install(EXPORT lowgemm NAMESPACE lowgemm:: FILE lowgemm-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(lowgemm-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lowgemm-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT lowgemm.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${pcfiledir}/@to_include@

Name: lowgemm
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -llowgemm
Libs.private: -lm @OpenMP_C_FLAGS@
]])
install(FILES ${PROJECT_BINARY_DIR}/lowgemm.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
