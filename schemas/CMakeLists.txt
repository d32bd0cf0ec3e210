# Generated headers assert the library's version, so they are made here and never committed.
set(schemas record.fbs wire.fbs)
set(generated ${PROJECT_BINARY_DIR}/generated)
list(TRANSFORM schemas REPLACE "(.*)\\.fbs" "${generated}/schemas/\\1_generated.h" OUTPUT_VARIABLE headers)
add_custom_command(OUTPUT ${headers} DEPENDS ${schemas}
  COMMAND ${FLATC} --cpp --scoped-enums -o ${generated}/schemas ${schemas}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_library(floret_schemas INTERFACE ${headers})
target_include_directories(floret_schemas SYSTEM INTERFACE ${generated})
