# What `cmake --install` and CPack lay out. No file names the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)

set_target_properties(floret PROPERTIES INSTALL_RPATH $ORIGIN/../lib/floret)
set_target_properties(floret_library PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS floret RUNTIME DESTINATION bin)
install(TARGETS floret_library LIBRARY DESTINATION lib/floret NAMELINK_SKIP)

install(CODE "
  set(LIBTORCH [[${LIBTORCH}]])
  set(LIBTORCH_LIBRARIES [[${libtorch_libraries}]])
  set(SYSTEM_FOLDERS [[${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES}]])
  set(FLORET [[$<TARGET_FILE:floret>]])
  set(SCRATCH [[${CMAKE_CURRENT_BINARY_DIR}]])")
install(SCRIPT CarryLibTorch.cmake)
install(SCRIPT Completions.cmake)

install(FILES ../client/include/floret/client.hpp DESTINATION include/floret)
install(DIRECTORY ../client ../runtime DESTINATION include/floret/detail
  FILES_MATCHING PATTERN *.hpp PATTERN include EXCLUDE PATTERN remote_modules.hpp EXCLUDE)
install(FILES ../kernels/engine.hpp ../kernels/model.hpp DESTINATION include/floret/detail/kernels)
configure_file(FloretConfig.cmake.in FloretConfig.cmake @ONLY)
write_basic_package_version_file(FloretConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/FloretConfig.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/FloretConfigVersion.cmake DESTINATION lib/cmake/Floret)

install(DIRECTORY systemd/ DESTINATION lib/systemd/system)
install(DIRECTORY settings DESTINATION share/floret)
install(FILES ../README.md ../config.json DESTINATION share/doc/floret)
install(DIRECTORY ../docs ../examples DESTINATION share/doc/floret PATTERN __pycache__ EXCLUDE)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_NAME floret)
set(CPACK_PACKAGE_CONTACT "The Floret project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "runs a language model across several machines")
set(CPACK_PACKAGE_DESCRIPTION "Each node serves some of a model's blocks, or trainable experts.
This package has the command line, its services, and the C++ client.")
set(CPACK_PACKAGE_FILE_NAME floret-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_THREADS 0)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE zstd)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, passwd")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libfmt-dev, nlohmann-json3-dev")
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
