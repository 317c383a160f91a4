#pragma once

#include <doctest/doctest.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "base/format.hpp"
#include "base/result.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "plan/plan.hpp"

namespace dlrun {

class TemporaryFile {
 public:
  explicit TemporaryFile(std::string_view content) {
    const Descriptor file(must(mkstemp(path_.data()), "make a temporary file"));
    REQUIRE(write_all(file.get(), content) == 0);
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

  // `text` with this file's path replaced by "FILE".
  std::string anonymous(std::string text) const {
    for (auto at = text.find(path_); at != std::string::npos; at = text.find(path_))
      text.replace(at, path_.size(), "FILE");
    return text;
  }

 private:
  std::string path_ = "/tmp/dlrun-test-XXXXXX";
};

// Also checks that the error says what to try.
inline std::string show(const Error& error) {
  CHECK_MESSAGE(!error.hint.empty(), error.message);
  return format("error: {} ({})", error.message, error.hint);
}

inline std::string show(const Host& host) {
  std::string text = host.user.empty() ? host.name : format("{}@{}", host.user, host.name);
  if (host.port) text += format(" port={}", *host.port);
  if (host.slots) text += format(" slots={}", *host.slots);
  if (host.max_slots) text += format(" max={}", *host.max_slots);
  if (host.tasks) text += format(" tasks={}", *host.tasks);
  for (const int device : host.included_devices) text += format(" +{}", device);
  for (const int device : host.excluded_devices) text += format(" -{}", device);
  return text;
}

inline std::string show(const Result<HostSet>& hosts) {
  if (!hosts) return show(hosts.error());
  std::vector<std::string> items;
  items.reserve(hosts->hosts.size());
  for (const auto& host : hosts->hosts) items.push_back(show(host));
  return join(items, "; ");
}

// Whether `shown`, a result of show(), is an error that mentions `part`.
inline void check_error(const std::string& shown, std::string_view part) {
  CHECK_MESSAGE((shown.starts_with("error: ") && shown.find(part) != std::string::npos), shown, " lacks ", part);
}

}  // namespace dlrun
