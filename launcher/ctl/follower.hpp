#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ctl/log_printer.hpp"
#include "ctl/search.hpp"
#include "record/folders.hpp"

namespace dlrun::ctl {

struct FollowedJob {
  std::string id;
  std::optional<FoundJob> running;  // Where it was last seen.
  std::optional<Record> record;     // Absent for the one among the user's.
  bool here_only = false;
};

// Pulls a job's kept output by offset: from its head, wherever that is or comes to be, and in the end from its record.
class Follower {
 public:
  struct Options {
    OutputFilter filter;
    bool is_from_start = true;  // Otherwise it begins with the recent output.
    bool follows = false;       // Until the job ends.
    // For a terminal that is attached. It is called at the head's first answer, and dlrun-ctl detach ends the run.
    std::function<void()> on_attached;
  };

  Follower(FollowedJob job, Options options);

  // Gives the job's exit status if it has got as far as the end.
  Result<std::optional<int>> run();

 private:
  enum class Pulled : std::uint8_t { kEnough, kBroken };

  Result<> follow_head();
  Result<> follow_record();
  Result<Pulled> pull(Connection& connection);
  Result<> read_record();
  Result<> read_to_end();
  std::string log_path() const;
  void print(const LogPiece& piece);

  FollowedJob job_;
  const Options options_;
  const std::string name_;
  LogPrinter printer_;
  std::optional<OutputLogReader> reader_;  // From the first piece on.
  std::optional<std::string> last_detach_;
  std::optional<Milliseconds> lost_at_;
  bool has_told_of_wait_ = false;
};

}  // namespace dlrun::ctl
