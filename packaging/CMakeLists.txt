# What `cmake --install` and CPack lay out. No file names the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)

# Left to change a run path as it installs, CMake ends the built file's with an empty entry, and
# the loader takes that for the current folder. So the run path is changed here instead.
function(floret_install target folder run_path)
  list(TRANSFORM libtorch_libraries REPLACE "/[^/]+$" "" OUTPUT_VARIABLE built_run_path)
  list(REMOVE_DUPLICATES built_run_path)
  # The last entry makes room for itself.
  set_target_properties(${target} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${built_run_path};${run_path}")
  install(TARGETS ${target} RUNTIME DESTINATION ${folder} LIBRARY DESTINATION ${folder} NAMELINK_SKIP)
  install(CODE "file(RPATH_SET NEW_RPATH [[${run_path}]]
    FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${folder}/$<TARGET_FILE_NAME:${target}>\")")
endfunction()
floret_install(floret bin $ORIGIN/../lib/floret)
floret_install(floret_library lib/floret $ORIGIN)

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

function(floret_service name description arguments)
  configure_file(floret.service.in floret-${name}.service @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/floret-${name}.service DESTINATION lib/systemd/system)
endfunction()
floret_service(serve "Floret node" "--config /etc/floret/serve.json")
floret_service(api "Floret API and page" "$API_ARGUMENTS")
floret_service(agent "Floret cluster agent" "--credentials /etc/floret/agent $AGENT_ARGUMENTS")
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
set(CPACK_FLORET_BUILD ${PROJECT_BINARY_DIR})
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_SOURCE_DIR}/DebianDepends.cmake)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libfmt-dev, nlohmann-json3-dev")
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
