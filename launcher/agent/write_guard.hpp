// The agent's side of the write guard (env/write_guard), for one attempt. It puts the library into the ranks, passes
// their reports on without repeats, and in the end looks through their private folders.
//
// A rank waits while the socket's queue is full, so the socket is always read. One batch is under way at a time, and
// what does not fit into the next is counted and dropped.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <unordered_set>

#include "agent/guard_setup.hpp"
#include "os/event_loop.hpp"
#include "protocol/messages.hpp"
#include "write_guard/contract.hpp"

namespace dlrun {

class WriteGuard {
 public:
  WriteGuard(std::shared_ptr<const GuardSetup> setup, const JobSpec& job, NodePlan plan,
             std::function<void(Report)> report);

  void equip(int rank, Environment& environment) const;
  void on_taken();
  // Call before the launcher hears of the exit.
  void on_exit(int rank);
  // Call once no process is left. If that leaves it busy, it calls back when it has sent its last report.
  void finish(std::function<void()> on_done);
  bool is_busy() const { return on_done_ != nullptr; }

 private:
  void receive();
  void on_datagram(std::string_view datagram);
  void note(Touch touch);
  void note_static_program(const std::string& path);
  void note_raw_rename(guard::Operation operation, const std::string& path);
  Volume volume_of(std::uint64_t device);
  void send_soon();
  void send();
  void on_surveyed(FolderSurvey survey);

  std::shared_ptr<const GuardSetup> setup_;
  const JobSpec& job_;
  NodePlan plan_;
  std::function<void(Report)> report_;
  std::string address_;
  Watch socket_;
  Descriptor filter_;
  std::map<std::uint64_t, Volume> volumes_;

  Writes batch_;
  std::size_t batch_bytes_ = 0;
  int batches_under_way_ = 0;
  Timer pause_;
  std::unordered_set<std::size_t> seen_;  // Hashes.
  std::map<int, Touch> latest_;           // By rank.
  std::vector<GuardSetup::Pattern> unmatched_;
  std::set<std::string> static_programs_;
  std::set<guard::Operation> raw_renames_told_;

  std::function<void()> on_done_;
  Timer survey_limit_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace dlrun
