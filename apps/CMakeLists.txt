file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(floret ${sources})
target_link_libraries(floret PRIVATE floret_actors floret_client)
set_target_properties(floret PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# This file is nearly all CLI11, and runs once.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
