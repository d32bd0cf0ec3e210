# Installs what `floret completion` prints, where each shell looks for it.

function(install_completion shell folder name)
  execute_process(COMMAND ${FLORET} completion ${shell} OUTPUT_FILE ${SCRATCH}/${name}
    COMMAND_ERROR_IS_FATAL ANY)
  file(INSTALL ${SCRATCH}/${name} DESTINATION ${CMAKE_INSTALL_PREFIX}/share/${folder})
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} PARENT_SCOPE)
endfunction()

install_completion(bash bash-completion/completions floret)
install_completion(fish fish/vendor_completions.d floret.fish)
# Debian's zsh reads another folder under /usr than under any other prefix.
if(CMAKE_INSTALL_PREFIX MATCHES "(^|/)usr/?$")
  install_completion(zsh zsh/vendor-completions _floret)
else()
  install_completion(zsh zsh/site-functions _floret)
endif()
