#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "os/background.hpp"
#include "os/event_loop.hpp"
#include "record/output_log.hpp"

namespace dlrun {

// A job's output.log, written and read off the loop. What the disk refuses stays in memory, within a limit, and is
// tried again.
class OutputFile {
 public:
  struct Handlers {
    std::function<void()> on_progress;
    std::function<void(const std::string& text)> warn;
  };

  explicit OutputFile(Handlers handlers);

  // Nothing is written before this. The file is in the first of these record folders that can have it.
  void open(std::vector<std::string> folders);

  // `offset` is at least end().
  void write(std::int64_t offset, std::string_view bytes);
  std::int64_t end() const { return end_; }

  // `offset` is below end(). The piece begins later if bytes are missing.
  void read(std::int64_t offset, std::function<void(LogPiece)> on_done);

  // A disk that refuses holds nothing up, though one that is slow does.
  bool has_room() const;
  bool is_settled() const { return unwritten_.empty() || !trouble_.empty(); }
  // Empty unless the last write has failed.
  const std::string& trouble() const { return trouble_; }

  // Before the process ends. It blocks, for a few seconds at most.
  void flush();
  // Nothing more is written.
  void abandon();

 private:
  struct Disk;

  void write_next();
  void on_written(std::int64_t end, std::string trouble);
  void drop_before(std::int64_t offset);

  const Handlers handlers_;
  std::shared_ptr<Disk> disk_;
  std::deque<LogPiece> unwritten_;
  std::int64_t backlog_ = 0;
  std::int64_t end_ = 0;
  bool is_writing_ = false;
  bool has_warned_ = false;
  std::string trouble_;
  BackgroundTasks background_;
  Timer retry_{[this] { write_next(); }};
};

}  // namespace dlrun
