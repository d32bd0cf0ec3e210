# The target LibTorch. Its own CMake package looks for CUDA's compiler, which a build does not need.
set(LIBTORCH "" CACHE PATH "The folder with LibTorch's include/ and lib/; scripts/setup finds one")
if(NOT EXISTS ${LIBTORCH}/lib/libtorch_cpu.so)
  message(FATAL_ERROR "LIBTORCH='${LIBTORCH}' holds no LibTorch. Run scripts/setup, then scripts/build.")
endif()

set(version_header ${LIBTORCH}/include/torch/headeronly/version.h)
if(EXISTS ${version_header})
  file(STRINGS ${version_header} torch_version REGEX "^#define TORCH_VERSION_(MAJOR|MINOR) ")
  string(REGEX REPLACE "[^0-9]+([0-9]+)[^0-9]+([0-9]+)" "\\1.\\2" torch_version "${torch_version}")
endif()
if(NOT torch_version VERSION_GREATER_EQUAL 2.11)
  message(FATAL_ERROR "LIBTORCH='${LIBTORCH}' is older than 2.11, or has no headers. "
                      "Name a newer one, or unset it and run scripts/setup.")
endif()

# Its include folder also carries another fmt, so only its own headers are exposed. Each LibTorch
# gets a folder of its own: after a change, headers with older dates would rebuild nothing.
file(SIZE ${LIBTORCH}/lib/libtorch_cpu.so torch_size)
set(torch_headers ${PROJECT_BINARY_DIR}/libtorch-${torch_size})
file(MAKE_DIRECTORY ${torch_headers})
foreach(folder ATen c10 caffe2 torch)
  file(CREATE_LINK ${LIBTORCH}/include/${folder} ${torch_headers}/${folder} SYMBOLIC)
endforeach()
add_library(LibTorch INTERFACE IMPORTED)
target_include_directories(LibTorch INTERFACE ${torch_headers})
set(libtorch_libraries ${LIBTORCH}/lib/libtorch_cpu.so ${LIBTORCH}/lib/libc10.so)
target_link_libraries(LibTorch INTERFACE ${libtorch_libraries})
# conda-forge's build needs the newer libstdc++ that lies beside it.
target_link_directories(LibTorch INTERFACE ${LIBTORCH}/lib)

if(EXISTS ${LIBTORCH}/lib/libtorch_cuda.so)
  # Floret calls nothing in it: it registers its ops with LibTorch as it loads.
  set(CMAKE_LINK_LIBRARY_USING_unreferenced
    "LINKER:--push-state,--no-as-needed" "<LINK_ITEM>" "LINKER:--pop-state")
  set(CMAKE_LINK_LIBRARY_USING_unreferenced_SUPPORTED TRUE)
  # The wheel's run-time compiler does not find its own second half. PyTorch loads it from Python.
  file(GLOB nvrtc_builtins ${LIBTORCH}/../nvidia/*/lib/libnvrtc-builtins.so.*)
  target_link_libraries(LibTorch INTERFACE
    "$<LINK_LIBRARY:unreferenced,${LIBTORCH}/lib/libtorch_cuda.so,${nvrtc_builtins}>")
  list(APPEND libtorch_libraries ${LIBTORCH}/lib/libtorch_cuda.so ${nvrtc_builtins})
endif()
