# Finds what the .deb depends on, from the program alone. CPack's own search also reads the carried
# libraries, and would then demand NVIDIA's driver of every machine.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()

set(scratch ${CPACK_FLORET_BUILD}/packaging)
file(WRITE ${scratch}/debian/control "")
execute_process(
  COMMAND dpkg-shlibdeps -O --ignore-missing-info --warnings=0 ${CPACK_FLORET_BUILD}/floret
  WORKING_DIRECTORY ${scratch} OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "shlibs:Depends=" "ca-certificates, passwd, " CPACK_DEBIAN_PACKAGE_DEPENDS "${found}")
