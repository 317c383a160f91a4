#pragma once

#include <doctest/doctest.h>
#include <sys/stat.h>

#include <string>

#include "base/environment.hpp"
#include "scratch.hpp"

namespace dlrun {

inline Environment with(Environment base, const Environment& changes) {
  for (const auto& [name, value] : changes) base[name] = value;
  return base;
}

inline bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

// A shell script, alone in a temporary directory.
class Script {
 public:
  Script(const std::string& name, const std::string& body) : path_(scratch_.write(name, "#!/bin/sh\n" + body)) {
    REQUIRE(chmod(path_.c_str(), S_IRWXU) == 0);
  }

  const std::string& directory() const { return scratch_.path(); }
  const std::string& path() const { return path_; }

 private:
  Scratch scratch_;
  std::string path_;
};

}  // namespace dlrun
