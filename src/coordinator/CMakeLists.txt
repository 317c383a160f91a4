add_library(dlrun_coordinator STATIC
  archive.cpp coordinator.cpp desk.cpp gatherings.cpp inventory.cpp onces.cpp opening.cpp pruning.cpp
  publications.cpp saves.cpp sightings.cpp)
target_link_libraries(dlrun_coordinator PUBLIC dlrun_messages)
