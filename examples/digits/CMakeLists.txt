add_executable(digits digits.cpp)
target_link_libraries(digits PRIVATE floret_mixture)
set_target_properties(digits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# It only calls LibTorch, so optimising it just slows the build.
target_compile_options(digits PRIVATE -O0)
