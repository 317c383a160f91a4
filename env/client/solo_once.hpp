#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "client/alarm.hpp"
#include "client/backend.hpp"

namespace dlrun::client {

// `once` among the threads of a world of one. A forked child inherits what is finished, and nothing else.
class SoloOnces {
 public:
  explicit SoloOnces(const Identity& identity) : identity_(identity) {}

  Outcome<Turn> begin(const OnceRequest& request);

 private:
  class Run;

  // Guarded by lock_process. An outcome never changes once it is set.
  struct Entry {
    std::optional<unsigned> runner;  // Its fork depth.
    std::optional<Outcome<std::string>> outcome;
    std::vector<const Alarm*> alarms;  // One for each waiter.
  };

  Outcome<Turn> start(Entry& entry, const OnceRequest& request);
  static Outcome<Turn> await(Entry& entry, const OnceRequest& request);
  static void finish(Entry& entry, Outcome<std::string> outcome);

  const Identity& identity_;
  std::map<std::tuple<std::string, bool, std::string>, Entry> entries_;
};

}  // namespace dlrun::client
