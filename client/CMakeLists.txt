floret_layer(client PUBLIC floret_kernels)

# The experts' modules show LibTorch in their header, so they are a target of their own.
get_target_property(sources floret_client SOURCES)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/experts/remote_modules.cpp)
set_target_properties(floret_client PROPERTIES SOURCES "${sources}")
add_library(floret_mixture STATIC EXCLUDE_FROM_ALL experts/remote_modules.cpp)
target_link_libraries(floret_mixture PUBLIC floret_runtime LibTorch PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(floret_mixture SYSTEM PUBLIC ${torch_headers}/torch/csrc/api/include)
# It only calls LibTorch, so optimising it just slows the build.
target_compile_options(floret_mixture PRIVATE -O0)

# What other projects link: the three layers whole, and <floret/client.hpp>.
add_library(floret_library SHARED
  $<TARGET_OBJECTS:floret_runtime> $<TARGET_OBJECTS:floret_kernels> $<TARGET_OBJECTS:floret_client>)
target_link_libraries(floret_library PRIVATE floret_client INTERFACE fmt::fmt)
# For the newer libstdc++ that may lie beside LibTorch.
target_link_directories(floret_library INTERFACE ${LIBTORCH}/lib)
target_include_directories(floret_library INTERFACE
  "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}>")
# Programs are compiled against one release's headers, so each release has a name of its own.
set_target_properties(floret_library PROPERTIES OUTPUT_NAME floret SOVERSION ${PROJECT_VERSION})
add_library(Floret::client ALIAS floret_library)
