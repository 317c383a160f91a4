// One Python that imports ahead for one rank of the next attempt, and then becomes it. Its other half is
// env/preload/_dlrun_preload/standby.py.
//
// It is started as the fork server is, and calls the agent twice. On the first connection it gets one frame of
// base/bytes.hpp, and then the events of an ImportRecord, one a line, as the running rank makes them:
//
//   agent:    PATH HEAD PASSING VARIABLES ARGUMENTS CPUS
//   standby:  "importing" MODULE, "temporary" PATH, "ready" MODULE, "stopped" WHERE, "unfit" WHY, "released" HOW
//
// On the second it is released, as a fork is.
#pragma once

#include "features/preload/fork_server.hpp"

namespace dlrun {

class Standby {
 public:
  // It will call `address`. `on_frame` gets what it says, and may not destroy this object.
  Standby(const PreloadSetup& setup, RankStart basis, const std::string& address,
          std::function<void(const Fields&)> on_frame);
  Standby(const Standby&) = delete;
  Standby& operator=(const Standby&) = delete;
  // Ends the process, unless it has been released.
  ~Standby();

  pid_t pid() const { return pid_; }
  void on_called(Descriptor socket);
  void on_exit() { pid_ = 0; }

  // The record is the one of the last call, or a longer one.
  void follow(const ImportRecord& record);

  // Whether it can be released as this rank. The process itself compares the rest.
  bool suits(const RankStart& rank) const;
  Child release(const RankStart& rank, Streams streams);

  // The folders that its imports have made, and would remove at exit.
  std::vector<std::string> take_temporaries() { return std::exchange(temporaries_, {}); }

 private:
  void receive();

  RankStart basis_;
  std::size_t head_;
  pid_t pid_ = 0;
  std::function<void(const Fields&)> on_frame_;
  std::optional<BufferedSocket> news_;
  Descriptor release_;
  std::size_t sent_ = 0;
  std::vector<std::string> temporaries_;
};

}  // namespace dlrun
