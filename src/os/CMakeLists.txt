add_library(dlrun_os STATIC
  affinity.cpp background.cpp buffered_socket.cpp descendants.cpp descriptor.cpp event_loop.cpp guard.cpp heap.cpp
  interfaces.cpp log_gaps.cpp own_lines.cpp paths.cpp processes.cpp signals.cpp sockets.cpp spawn.cpp tether.cpp
  tree_removal.cpp)
target_link_libraries(dlrun_os PUBLIC dlrun_plan PRIVATE libuv)
