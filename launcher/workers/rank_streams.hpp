#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include "os/background.hpp"
#include "os/descriptor.hpp"
#include "os/event_loop.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

// One file for the lines of all a node's workers that hold one of these texts.
struct FilteredLog {
  Descriptor file;
  std::vector<std::string> texts;
};

// Where one stream of a worker goes, apart from the head.
struct StreamLog {
  Descriptor file;      // May be empty.
  bool hidden = false;  // By torchrun's flags.
  std::shared_ptr<const FilteredLog> filtered;
  std::string prefix;  // Of its lines there.
};

// Reads the workers' stdout and stderr, for the head and for the log files. When either falls behind, the pipes
// are left unread, and the workers wait.
class WorkerOutput {
 public:
  struct Handlers {
    std::function<void(Output)> on_output;
    std::function<bool()> has_room;
    std::function<void(int error_number)> on_log_failure;
    std::function<void()> on_progress;  // is_drained() may have changed.
  };

  explicit WorkerOutput(Handlers handlers);

  // Returns the worker's end of a new pipe.
  Descriptor open(int rank, Stream stream, bool shown, StreamLog log);

  // Call when has_room may have turned true.
  void resume();

  struct Tail {
    std::string text;
    Milliseconds time = 0;  // Of its last byte.
  };
  // The end of what a rank has written by now.
  Tail tail(int rank, Stream stream);

  struct Activity {
    Milliseconds last_output = 0;  // Or its start.
    bool is_held_back = false;
    bool is_at_debugger_prompt = false;
  };
  Activity activity(int rank) const;

  // Once it is drained.
  void close_logs() {
    paused_.clear();
    sources_.clear();
  }

  // No worker is left. Reads what the pipes hold, without waiting for a stranger who may hold their other end.
  void drain();
  bool is_drained() const { return open_pipes_ == 0 && logs_.backlog() == 0; }

 private:
  struct Source {
    int rank = 0;
    Stream stream = Stream::kOut;
    bool shown = false;
    StreamLog log;
    Watch pipe;
    bool paused = false;
    bool mid_line = false;
    bool has_overdrawn = false;
    Milliseconds last_read = 0;
    std::string tail;
    std::string line;  // The unfinished one, for a filtered log.
  };

  bool has_room_for(const Source& source) const;
  void pause(Source& source);
  void read(Source& source);
  void filter(Source& source, std::string_view bytes);

  Handlers handlers_;
  std::map<std::pair<int, Stream>, Source> sources_;
  std::deque<Source*> paused_;  // Served in turn, so that no rank starves another.
  int open_pipes_ = 0;
  bool draining_ = false;
  BackgroundWriter logs_;
  bool has_log_failed_ = false;
};

// Feeds the head's stdin to one rank, a piece at a time.
class RankInput {
 public:
  struct Handlers {
    std::function<void()> on_room;  // Asks for the next piece.
    std::function<void(std::string)> on_line;
  };

  explicit RankInput(Handlers handlers) : handlers_(std::move(handlers)) {}

  // Once the rank has its copy of the read end.
  void open(Pipe pipe);

  // Empty `bytes` end the input.
  void feed(std::string bytes);

  // Hands on_line the next line that the rank has not read, or nothing at the end of the input.
  void take_back_line();
  // Hands it all that the rank has not read, at once.
  void take_back_unread();

 private:
  Descriptor open_reader() const;
  void write();
  void read_line();

  Handlers handlers_;
  Watch pipe_;
  std::string unwritten_;
  Descriptor read_end_;
  Watch line_reader_;
  std::optional<std::string> line_;  // While one is wanted.
};

}  // namespace dlrun
