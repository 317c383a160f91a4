dlrun_folder(${CMAKE_CURRENT_SOURCE_DIR} USES client LINKS CLI11::CLI11 EXCEPT main)
dlrun_program(dlrun-out main.cpp LINKS dlrun_out)
install(FILES ${PROJECT_SOURCE_DIR}/man/dlrun-out.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
