#pragma once

#include <fcntl.h>
#include <ftw.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "os/descriptor.hpp"
#include "os/paths.hpp"

namespace dlrun {

// A temporary directory, removed with all that is in it.
class Scratch {
 public:
  Scratch() { must(mkdtemp(path_.data()) == nullptr ? -1 : 0, "make a temporary directory"); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    const auto remove_entry = [](const char* entry, const struct stat*, int, FTW*) { return std::remove(entry); };
    nftw(path_.c_str(), remove_entry, 16, FTW_DEPTH | FTW_PHYS);
  }

  const std::string& path() const { return path_; }

  std::string write(const std::string& name, std::string_view content) const {
    std::string file = resolve_path(path_, name);
    make_directories(parent_of(file));
    const Descriptor opened(must(open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644), "make a file"));
    write_all(opened.get(), content);
    return file;
  }

 private:
  std::string path_ = "/tmp/dlrun-test-XXXXXX";
};

}  // namespace dlrun
