add_library(test_main OBJECT support/main.cpp)
add_custom_target(tests)

# One doctest program for each folder.
function(floret_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE test_main ${ARGN})
  # Optimising test bodies only slows the build.
  target_compile_options(test_${folder} PRIVATE -O0)
  add_dependencies(tests test_${folder})
endfunction()

floret_tests(runtime floret_runtime)
floret_tests(kernels floret_kernels)
floret_tests(client floret_client)
floret_tests(actors floret_actors ${CAF_CORE} PkgConfig::libraries)

# Small programs through which the Python tests reach the libraries.
function(floret_probe name)
  add_executable(probe_${name} probes/${name}.cpp)
  target_link_libraries(probe_${name} PRIVATE ${ARGN})
  add_dependencies(tests probe_${name})
endfunction()
floret_probe(checkpoint floret_runtime)
floret_probe(bandwidth floret_kernels)
floret_probe(routing floret_runtime)
floret_probe(tokenizer floret_runtime)
floret_probe(remote floret_client)
floret_probe(expert floret_runtime)
floret_probe(expert_load floret_runtime)
