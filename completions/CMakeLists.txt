# bash-completion loads the file that has the command's name.
foreach(program dlrun dlrun-out dlrun-ctl)
  install(FILES dlrun.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME ${program})
endforeach()
install(FILES _dlrun DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
