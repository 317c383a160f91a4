#pragma once

#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "base/environment.hpp"
#include "os/descriptor.hpp"

namespace dlrun {

inline Environment with(Environment base, const Environment& changes) {
  for (const auto& [name, value] : changes) base[name] = value;
  return base;
}

inline bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

// A shell script, alone in a temporary directory.
class Script {
 public:
  Script(const std::string& name, const std::string& body) {
    REQUIRE(mkdtemp(directory_.data()) != nullptr);
    path_ = directory_ + "/" + name;
    const Descriptor file(creat(path_.c_str(), S_IRWXU));
    REQUIRE(write_all(file.get(), "#!/bin/sh\n" + body) == 0);
  }
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;
  ~Script() {
    unlink(path_.c_str());
    rmdir(directory_.c_str());
  }

  const std::string& directory() const { return directory_; }
  const std::string& path() const { return path_; }

 private:
  std::string directory_ = "/tmp/dlrun-slurm-test.XXXXXX";
  std::string path_;
};

}  // namespace dlrun
