#pragma once

#include <map>
#include <optional>
#include <string>

#include "coordinator/context.hpp"

namespace dlrun {

// Longer than NFS remembers by default that a name was missing.
inline constexpr Milliseconds kVisibilityLimit = 75 * kSecond;

// The error for the first node that answered AwaitFiles with a file.
std::optional<Error> first_unseen(const CoordinatorContext& context, const Answers& answers);

// Keeps track of what one node has published and the others may not see yet, so that no wait ends before they do.
class VisibilityTracker {
 public:
  explicit VisibilityTracker(CoordinatorContext& context) : context_(context) {}

  // `files` are what the others should find; none if the name was removed.
  void on_changed(int agent, const std::string& name, Files files);
  bool is_settled() const { return unsettled_.empty(); }

  // A node that has run a once, and when that began.
  struct Source {
    int agent = 0;
    Milliseconds since = 0;
  };

  // Ends when every node sees the publications so far, and all that `source` has changed in the directory.
  Task<Result<>> settle(std::optional<Source> source);

 private:
  struct Publication {
    int agent = 0;
    std::int64_t serial = 0;
    Files files;
  };

  bool is_shared() const;

  CoordinatorContext& context_;
  std::map<std::pair<int, std::string>, Publication> unsettled_;  // By holder and name.
  std::int64_t serial_ = 0;
};

}  // namespace dlrun
