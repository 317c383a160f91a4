# Fails if a file in FOLDER includes a folder that is not in VISIBLE, or if FOLDER is PURE and a file reaches for the
# system. Folders.cmake runs it as a part of each build.
cmake_minimum_required(VERSION 3.22)

list(JOIN VISIBLE "|" folders)
set(system_headers "<(sys/(socket|stat|time|wait)\\.h|unistd\\.h|fcntl\\.h|time\\.h|ctime|chrono|cstdio|fstream|filesystem|thread|uv\\.h)>")
set(system_calls "(monotonic_now|current_environment|getenv)\\(")

set(advice "Add it to USES in the CMakeLists.txt above the folder, or move what both need further down.")
if(FOLDER MATCHES "/launcher/features/[^/]+$")
  set(advice "Move what the feature needs to launcher/workers, launcher/machine or src.")
endif()

file(GLOB_RECURSE files ${FOLDER}/*.cpp ${FOLDER}/*.hpp)
foreach(file IN LISTS files)
  file(STRINGS ${file} strangers REGEX "^#include \".*\\.hpp")
  list(FILTER strangers EXCLUDE REGEX "\"(${folders})/[^.]")
  foreach(line IN LISTS strangers)
    message(SEND_ERROR "${file} has ${line}, but its folder does not use that one. ${advice}")
  endforeach()
  if(PURE)
    file(STRINGS ${file} impure REGEX "^#include ${system_headers}|${system_calls}")
    if(impure)
      message(SEND_ERROR "${file} is in a pure folder, so its caller must do this for it: ${impure}")
    endif()
  endif()
endforeach()
