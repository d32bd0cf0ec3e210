find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(spdlog REQUIRED)
find_package(CURL REQUIRED)
# By full path, so that a copy in LibTorch's folder is not linked in its place.
find_package(OpenSSL 3 REQUIRED)
find_path(BOOST_BEAST boost/beast.hpp REQUIRED)
pkg_check_modules(libraries REQUIRED IMPORTED_TARGET
  libsodium libutf8proc libzmq oniguruma opendht prometheus-cpp-core)
find_program(FLATC flatc REQUIRED)
find_library(LIBEDIT edit REQUIRED)
find_library(CAF_CORE caf_core REQUIRED)
find_library(CAF_IO caf_io REQUIRED)
find_library(CAF_OPENSSL caf_openssl REQUIRED)

# LibTorch's own CMake package looks for CUDA's compiler, which a build does not need.
set(LIBTORCH "" CACHE PATH "The folder with LibTorch's include/ and lib/; scripts/setup finds one")
if(NOT EXISTS ${LIBTORCH}/lib/libtorch_cpu.so)
  message(FATAL_ERROR "LIBTORCH='${LIBTORCH}' holds no LibTorch. Run scripts/setup, then scripts/build.")
endif()
# Its include folder also carries another fmt, so only its own headers are exposed.
set(torch_headers ${PROJECT_BINARY_DIR}/libtorch)
file(MAKE_DIRECTORY ${torch_headers})
foreach(folder ATen c10 caffe2 torch)
  file(CREATE_LINK ${LIBTORCH}/include/${folder} ${torch_headers}/${folder} SYMBOLIC)
endforeach()
add_library(LibTorch INTERFACE IMPORTED)
target_include_directories(LibTorch INTERFACE ${torch_headers})
target_link_libraries(LibTorch INTERFACE ${LIBTORCH}/lib/libtorch_cpu.so ${LIBTORCH}/lib/libc10.so)
# conda-forge's build needs the newer libstdc++ that lies beside it.
target_link_directories(LibTorch INTERFACE ${LIBTORCH}/lib)
