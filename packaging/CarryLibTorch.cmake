# Installs LibTorch, what it needs that is not the system's, and their licences.

file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${LIBTORCH_LIBRARIES}
  RESOLVED_DEPENDENCIES_VAR needed
  # The driver is the machine's own, and a copy of zlib would hide Debian's from libcurl.
  PRE_EXCLUDE_REGEXES "^lib(cuda|z)\\.so" CONFLICTING_DEPENDENCIES_PREFIX twice)
# Such a name is the system's for one library, and LibTorch's own for another.
foreach(name ${twice_FILENAMES})
  list(APPEND needed ${twice_${name}})
endforeach()

set(carried "")
foreach(library ${LIBTORCH_LIBRARIES} ${needed})
  cmake_path(NORMAL_PATH library)
  cmake_path(GET library PARENT_PATH folder)
  list(FIND SYSTEM_FOLDERS ${folder} system)
  if(system EQUAL -1 AND NOT library MATCHES "/ld-linux")
    # These are loaded by name, once the processor or the op is known.
    file(GLOB late ${folder}/libmkl_def.so.* ${folder}/libmkl_mc*.so.* ${folder}/libmkl_avx*.so.*
      ${folder}/libmkl_vml_*.so.* ${folder}/libcudnn_*.so.* ${folder}/libcaffe2_nvrtc.so)
    list(APPEND carried ${library} ${late})
  endif()
endforeach()
list(REMOVE_DUPLICATES carried)
# Links stay links: two names for one OpenMP must not become two of them.
file(INSTALL ${carried} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/floret
  FOLLOW_SYMLINK_CHAIN MESSAGE_NEVER)

function(install_licences package)
  file(GLOB texts ${ARGN})
  file(INSTALL ${texts} DESTINATION ${CMAKE_INSTALL_PREFIX}/share/doc/floret/licences/${package}
    MESSAGE_NEVER)
endfunction()

file(GLOB conda_packages ${LIBTORCH}/conda-meta/*.json)
foreach(record ${conda_packages})
  file(READ ${record} text)
  string(JSON package GET "${text}" name)
  string(JSON unpacked GET "${text}" extracted_package_dir)
  foreach(library ${carried})
    cmake_path(GET library FILENAME name)
    string(FIND "${text}" "\"lib/${name}\"" position)
    if(NOT position EQUAL -1)
      if(NOT EXISTS ${unpacked})
        message(WARNING "The licence of ${package} is left out, since ${unpacked} is gone.")
      endif()
      install_licences(${package} ${unpacked}/info/licenses/* ${unpacked}/share/licenses/*)
      break()
    endif()
  endforeach()
endforeach()

file(GLOB wheels ${LIBTORCH}/../torch-*.dist-info ${LIBTORCH}/../nvidia*.dist-info)
foreach(wheel ${wheels})
  cmake_path(GET wheel STEM LAST_ONLY package)
  install_licences(${package} ${wheel}/licenses/* ${wheel}/L[Ii][Cc]* ${wheel}/NOTICE*)
endforeach()
