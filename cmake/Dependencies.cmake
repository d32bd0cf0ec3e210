find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(spdlog REQUIRED)
find_package(CURL REQUIRED)
# By full path, so that a copy in LibTorch's folder is not linked in its place.
find_package(OpenSSL 3 REQUIRED)
find_path(BOOST_BEAST boost/beast.hpp REQUIRED)
# CMake 3.25 orders a cached answer's flags differently, so a second build would compile all again.
unset(libraries_FOUND CACHE)
pkg_check_modules(libraries REQUIRED IMPORTED_TARGET
  libsodium libutf8proc libzmq oniguruma opendht prometheus-cpp-core)
find_program(FLATC flatc REQUIRED)
if(SKBUILD)
  return()
endif()

find_library(LIBEDIT edit REQUIRED)
find_library(CAF_CORE caf_core REQUIRED)
find_library(CAF_IO caf_io REQUIRED)
find_library(CAF_OPENSSL caf_openssl REQUIRED)

include(cmake/LibTorch.cmake)
