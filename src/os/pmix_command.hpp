#pragma once

#include <string>

#include "os/paths.hpp"
#include "os/spawn.hpp"

namespace dlrun {

// dlrun-pmix lies beside dlrun, if libpmix was found when they were built.
inline Command pmix_command(std::string argument, Environment environment) {
  const std::string path = parent_of(own_executable()) + "/dlrun-pmix";
  return {path, {path, std::move(argument)}, std::move(environment)};
}

}  // namespace dlrun
