cmake_minimum_required(VERSION 3.25)
project(Floret VERSION 0.1.0 LANGUAGES CXX)

option(FLORET_WERROR "Treat warnings as errors" OFF)
set(FLORET_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)

# A layer is a folder, a library, and the things that it may include.
function(floret_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${name}/*.cpp)
  add_library(floret_${name} STATIC ${sources})
  target_include_directories(floret_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(floret_${name} ${ARGN})
endfunction()

add_subdirectory(schemas)
add_subdirectory(runtime)
if(SKBUILD)  # pip wants the Python package, which needs no more.
  add_subdirectory(python)
  return()
endif()
add_subdirectory(kernels)
add_subdirectory(actors)
add_subdirectory(client)
add_subdirectory(apps)
add_subdirectory(examples/digits EXCLUDE_FROM_ALL)
add_subdirectory(tests EXCLUDE_FROM_ALL)
if(Python_EXECUTABLE AND NOT FLORET_SANITIZE)
  add_subdirectory(python EXCLUDE_FROM_ALL)
  add_dependencies(tests _native)
endif()
