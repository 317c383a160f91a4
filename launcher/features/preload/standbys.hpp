#pragma once

#include <memory>

#include "features/preload/standby.hpp"

namespace dlrun {

// A node's standbys, one for each local rank, for all attempts. It starts them when there is time and memory, and
// starts one again with fewer modules if an import turns out to be unfit. All that it says is for -v.
class Standbys {
 public:
  explicit Standbys(AgentContext& agent);

  // The ranks of the next attempt will probably be like these.
  void expect(const PreloadSetup& setup, std::vector<RankStart> ranks, bool is_spare);
  void learn(int local_rank, const ImportRecord& record);

  // Whether the rank has a standby that is ready, and has all of `modules`.
  bool covers(int local_rank, const RankStart& rank, const std::vector<std::string>& modules) const;
  // Call before the first release of an attempt.
  void forget_released() { released_.clear(); }
  // Absent if there is none for it.
  std::optional<Child> release(int local_rank, const RankStart& rank, Streams streams);
  // Ends those that have not been released.
  void clear();

  std::vector<pid_t> processes() const { return {processes_.begin(), processes_.end()}; }
  // For each child that is not a rank.
  void on_exit(pid_t pid, int wait_status);

 private:
  struct Slot {
    RankStart basis;
    std::string name;  // "rank 3".
    ImportRecord record;
    std::unique_ptr<Standby> standby;
    std::vector<std::string> modules;  // Those that its standby has come to.
    bool is_ready = false;
    bool is_unfit = false;
    bool has_died = false;
  };

  void accept_callers();
  void on_frame(int local_rank, const Fields& fields);
  void advance();
  void start(int local_rank);
  void drop(std::unique_ptr<Standby>& standby);
  ImportRecord fit_part(const Slot& slot) const;
  void say(std::string text) const { report_(Remark{std::move(text), true}); }

  std::function<void(Report)> report_;
  std::string address_;
  Watch listener_;
  PreloadSetup setup_;
  std::vector<Slot> slots_;
  std::vector<std::unique_ptr<Standby>> released_;  // They have yet to say how it went.
  std::unique_ptr<Standby> trial_;
  std::optional<bool> python_obeys_;
  std::set<std::string> unfit_modules_;
  std::set<pid_t> processes_;                              // Until they have been reaped or released.
  std::map<pid_t, std::vector<std::string>> temporaries_;  // Of those that are dying.
  Milliseconds next_start_ = 0;
  Timer timer_;
};

}  // namespace dlrun
