#pragma once

#include <memory>
#include <string>
#include <vector>

#include "os/descriptor.hpp"

namespace dlrun {

// One file for the lines of all a node's workers that hold one of these texts.
struct FilteredLog {
  Descriptor file;
  std::vector<std::string> texts;
};

// Where one stream of a worker goes, apart from the launcher.
struct StreamLog {
  Descriptor file;      // May be empty.
  bool hidden = false;  // By torchrun's flags.
  std::shared_ptr<const FilteredLog> filtered;
  std::string prefix;  // Of its lines there.
};

}  // namespace dlrun
