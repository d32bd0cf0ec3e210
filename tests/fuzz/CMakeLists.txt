set(targets wire records encodings safetensors tokenizer templates config api)
list(TRANSFORM targets APPEND .cpp OUTPUT_VARIABLE target_sources)

if(NOT FLORET_SANITIZE MATCHES fuzzer)
  add_compile_options(-O0)
  add_executable(test_fuzz replay_test.cpp ${target_sources})
  target_link_libraries(test_fuzz PRIVATE test_main floret_requests floret_schemas)
  set_target_properties(test_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ..)
  set_source_files_properties(replay_test.cpp PROPERTIES
    COMPILE_DEFINITIONS FINDINGS="${CMAKE_CURRENT_SOURCE_DIR}/findings")
  # Only so that every build compiles and lints them.
  add_library(fuzz_entry OBJECT entry.cpp mutator.cpp)
  target_link_libraries(fuzz_entry PRIVATE floret_runtime)
  target_compile_definitions(fuzz_entry PRIVATE FUZZ_TARGET=wire)
  add_dependencies(tests test_fuzz fuzz_entry)
  return()
endif()

# The warnings that count are those of the usual build.
add_compile_options(-O1 -w -D_GLIBCXX_ASSERTIONS)

# Instrumented code is slow to compile, so this is only what the targets reach. What it refers to
# beyond that, such as the DHT and the Hub, stays unresolved, and a call to it ends the run by name.
set(reached
  base/*.cpp wire/*.cpp serving/*.cpp tokenizer/*.cpp chat/*.cpp config/*.cpp model/*.cpp
  adapter/adapter.cpp adapter/adapter_key.cpp answer/*.cpp
  cache/activation_cache.cpp cache/adapter_shelf.cpp cache/prefix_key.cpp cache/ragged_input.cpp
  checkpoint/repository.cpp checkpoint/byte_range.cpp checkpoint/safetensors*.cpp
  cluster/cluster_file.cpp discovery/expert_listings.cpp discovery/membership.cpp
  experts/batch_size.cpp experts/expert_config.cpp experts/expert_schema.cpp experts/expert_uid.cpp
  http/framing.cpp http/own_names.cpp net/address.cpp net/keys.cpp placement/block_shares.cpp
  speculation/text_lookup.cpp transport/request_memory.cpp)
list(TRANSFORM reached PREPEND ${PROJECT_SOURCE_DIR}/runtime/)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${reached})
add_library(fuzzed STATIC ${sources} $<TARGET_PROPERTY:floret_requests,SOURCES>)
target_include_directories(fuzzed PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(fuzzed PRIVATE FLORET_VERSION="${PROJECT_VERSION}")
target_link_libraries(fuzzed
  PUBLIC floret_schemas nlohmann_json::nlohmann_json spdlog::spdlog PkgConfig::libraries)
set_source_files_properties(${PROJECT_SOURCE_DIR}/runtime/chat/jinja/budget.cpp PROPERTIES
  COMPILE_DEFINITIONS FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)

# Without instruments: what it covers says nothing of the targets.
add_library(mutator OBJECT mutator.cpp)
target_link_libraries(mutator PRIVATE fuzzed)
target_compile_options(mutator PRIVATE -fno-sanitize=all)

# It shares a stand-in node with the doctests.
set_source_files_properties(wire.cpp PROPERTIES COMPILE_DEFINITIONS DOCTEST_CONFIG_DISABLE)
foreach(target IN LISTS targets)
  add_executable(fuzz_${target} entry.cpp ${target}.cpp)
  target_link_libraries(fuzz_${target} PRIVATE fuzzed mutator)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer LINKER:--unresolved-symbols=ignore-all)
  target_compile_definitions(fuzz_${target} PRIVATE FUZZ_TARGET=${target})
endforeach()
