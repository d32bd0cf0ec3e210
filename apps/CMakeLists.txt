file(GLOB page_files CONFIGURE_DEPENDS web/assets/*)
add_custom_command(OUTPUT page_assets.cpp
  COMMAND ${CMAKE_COMMAND} "-DFILES=${page_files}" -DOUTPUT=page_assets.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedPage.cmake
  DEPENDS ${page_files} ${PROJECT_SOURCE_DIR}/cmake/EmbedPage.cmake
  VERBATIM)
add_library(floret_page STATIC page_assets.cpp)
target_include_directories(floret_page PRIVATE ${PROJECT_SOURCE_DIR})

# Reading the API's requests needs no model, so the fuzz targets can link it alone.
file(GLOB request_sources CONFIGURE_DEPENDS
  api/*request.cpp api/api_error.cpp api/gate.cpp api/parameters.cpp api/served_model.cpp)
add_library(floret_requests STATIC ${request_sources})
target_link_libraries(floret_requests PUBLIC floret_runtime)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${request_sources})
add_executable(floret ${sources})
target_link_libraries(floret PRIVATE floret_actors floret_client floret_requests ${LIBEDIT} floret_page)
set_target_properties(floret PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# These files are nearly all CLI11, and run once.
set_source_files_properties(command_line.cpp completion/outline.cpp PROPERTIES COMPILE_OPTIONS -O0)
