#pragma once

#include <future>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "controller/actions.hpp"
#include "head/journal_file.hpp"
#include "os/background.hpp"
#include "os/event_loop.hpp"

namespace dlrun {

// A job's journal: in memory, among the user's records, and in the output directory. It never blocks but in `flush`.
// docs/record.md describes the events.
class Journal {
 public:
  enum class HeadChange : std::uint8_t { kMoved, kTookOver };

  // `inherited` is the text of the former head's journal, if there was one. A requeued job finds its own.
  Journal(const JobSettings& settings, std::string inherited);

  // The events that follow belong to this attempt.
  void set_attempt(int number) { attempt_ = number; }
  void add(const char* event);
  void add(const char* event, nlohmann::ordered_json fields);
  // An inherited journal is written only from this on. `silence` is for how long the former head has not been heard.
  void add_head(const std::string& host, HeadChange reason, Milliseconds silence = 0);

  // Call once the job has the output directory. The head's host may not see it, and the record then stays the user's.
  void on_output_in_use();

  const std::string& text() const { return text_; }
  // It rises whenever text() changes otherwise than by appending.
  int revision() const { return revision_; }

  // For further files of the record; make_record_folder makes it. It is the output directory's once the journal is
  // there, and Record::find looks in both. Empty for a user without a home.
  std::string folder() const;

  // For a head that another has replaced: nothing more is added or written.
  void abandon();

  // For one that may have been replaced: what is added from now on stays in memory.
  void close_files();

  // Before the process ends. It waits for a moment at most.
  void flush();

 private:
  void look_for_earlier_run(const nlohmann::ordered_json& job);
  void take_earlier_run();
  void go_on_from(const std::string& earlier);
  void open_files();
  std::string folder_in(const std::string& records) const;
  void write();

  const std::string job_id_;
  const std::string user_records_;    // Empty without a home.
  const std::string output_records_;  // Empty without an output directory.
  std::string record_id_;             // After a requeue, the first run's.

  std::string text_;
  int revision_ = 0;
  std::size_t written_ = 0;  // How much of it the files have been given.
  std::size_t size_limit_;
  int attempt_ = 0;
  Milliseconds last_time_ = 0;
  Milliseconds clock_shift_ = 0;  // Keeps times from falling when a clock is set back, or is behind another head's.

  std::future<std::string> earlier_run_;  // While it is being looked for.
  BackgroundTasks background_;
  bool is_output_in_use_ = false;
  bool awaits_job_ = false;  // A head that may yet lose its election must leave the files alone.
  bool is_abandoned_ = false;
  std::optional<JournalFile> user_file_;
  std::optional<JournalFile> output_file_;
  Timer write_timer_;
  Timer sign_of_life_;
};

}  // namespace dlrun
