#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>

#include "head/output_file.hpp"
#include "launch/launch.hpp"
#include "terminal/line_mixer.hpp"
#include "terminal/prompts.hpp"

namespace dlrun {

// The terminal of a detached job. It turns the ranks' output and dlrun's own lines into entries of output.log, and
// gives the rank that reads stdin its end.
//
// It hands each entry to `replicate`, and stores and serves only what comes back through on_replicated. So nobody has
// seen an entry that the next head could lack.
class KeptOutput final : private Display {
 public:
  struct Handlers {
    std::function<void(TerminalMessage)> send;
    // From within `receive`, with whole entries. JobEnded and what follows it come when the agents have gone, and
    // FinalNotice and Exit after the event loop: their entries must come back at once.
    std::function<void(std::string bytes)> replicate;
    std::function<void(const std::string& text)> warn;
    // The record's folders, the best first. It is called once an attempt has started.
    std::function<std::vector<std::string>()> folders;
  };

  KeptOutput(const Launch& launch, Handlers handlers);

  void receive(HeadMessage message);

  // Pieces of the log in their order, beginning anywhere: first those of earlier heads, and then this one's.
  void on_replicated(std::int64_t offset, std::string_view bytes);

  // For a head that another has replaced: nothing more is awaited, written or served.
  void abandon();
  bool is_abandoned() const { return is_abandoned_; }

  // Gives the next piece from `offset`. At the log's end it waits for more, for `patience` at most.
  void read(std::int64_t offset, Milliseconds patience, std::function<void(LogPiece)> on_done);
  // Ends those waits.
  void wake_readers();

  bool has_all_back() const { return awaited_.empty(); }
  const OutputFile& file() const { return file_; }

 private:
  struct Awaited {
    std::string entry;
    std::int64_t output_bytes = 0;
  };

  struct Reader {
    std::int64_t offset = 0;
    std::function<void(LogPiece)> on_done;
    Timer patience;
  };

  void write(const Output& output) override { add_output({output.rank, output.stream, output.bytes, 0, attempt_}, 0); }
  void say(Verbosity verbosity, std::string_view text) override;
  bool has_room() const override { return has_all_back() && file_.has_room(); }

  void add_output(const Output& output, std::int64_t output_bytes);
  void add_error(const Error& error);
  void add(const OutputEntry& entry, std::int64_t output_bytes = 0);
  void note_returned(std::string_view bytes);
  void on_progress();
  void wake(int reader);

  const OutputStyle style_;
  const Handlers handlers_;
  OutputFile file_;
  Prompts prompts_;
  LineMixer::Labeller labeller_;
  int attempt_ = 0;
  bool has_attempt_ = false;
  OutputLogReader earlier_{false};  // Until then, it tells which attempt the earlier heads have reached.

  std::deque<Awaited> awaited_;
  std::optional<std::size_t> matched_;  // How much of the first has come back, unless another entry is on its way.
  std::int64_t taken_ = 0;              // Bytes of output that have come back, and have had no OutputTaken.
  bool owes_flushed_ = false;
  bool is_abandoned_ = false;

  std::map<int, Reader> readers_;
  int last_reader_ = 0;
};

}  // namespace dlrun
