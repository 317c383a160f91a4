#pragma once

#include <set>

#include "controller/controller.hpp"
#include "head/journal.hpp"
#include "head/secrets.hpp"

namespace dlrun {

// Puts what happens in a job into its journal, and makes the report from that.
//
// Beside `saved` and `loaded`, it reads these frames of the hooks, which only rank 0's agent passes on:
//
//   training SIGN    The start-up is over. SIGN is "framework" or "optimizer".
//   at_step STEP     From the agent, now and then.
class Recorder {
 public:
  Recorder(Journal& journal, const Controller& controller, const JobSpec& job)
      : journal_(journal), controller_(controller), secrets_(job) {}

  void on_milestone(const Milestone& milestone);
  void on_launch(const Launched& launched);
  // After the controller has had it.
  void on_report(const ReportEnvelope& envelope);
  void on_message(const std::string& text, bool is_warning);
  // `host` is empty for the head's own.
  void on_signal(int signal, const std::string& host = "");
  // Whether the job waits for Slurm, or for other runs to free GPUs.
  void set_queued(bool is_queued);

  // For a head that may be killed before the end.
  void on_foreseen(const Conclude& conclusion);
  void on_concluded(const Conclude& conclusion);
  void on_end(const Outcome& outcome, int status);

  std::string report() const;
  // The line that says where the time went. Empty unless the job has restarted or stalled.
  std::string time_account() const;

 private:
  struct AttemptFacts {
    std::set<std::string> signs;
    std::set<std::string> resumed_from;
    std::optional<std::int64_t> step;
  };

  void on_hook_call(const Fields& fields);
  void add_sign(const std::string& sign);
  void add_result(const AttemptRecord& record);
  void add_findings(const Findings* findings);

  Journal& journal_;
  const Controller& controller_;
  const Secrets secrets_;
  AttemptFacts attempt_;
  int last_cleared_ = -1;
  bool is_queued_ = false;
  bool was_interrupted_ = false;
};

}  // namespace dlrun
