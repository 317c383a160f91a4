add_library(dlrun_wire STATIC
  announcement.cpp bundle.cpp channel.cpp codec.cpp dial.cpp link.cpp listener.cpp router.cpp secret.cpp)
target_link_libraries(dlrun_wire PUBLIC dlrun_job dlrun_os PRIVATE libsodium)
