#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "agent/serve/service.hpp"
#include "os/event_loop.hpp"

namespace dlrun::store {

// Tells the user of the first few callers that the store turns away. A caller sees the end of its connection at once,
// but the socket stays for its first byte: port scanners and other jobs' dlruns are not worth a line.
class Refusals {
 public:
  explicit Refusals(const Venue& venue) : venue_(venue) {}

  void add(Descriptor socket, std::string who);

 private:
  // False while the caller has neither spoken nor left.
  bool hear_out(int socket, const std::string& who);

  const Venue& venue_;
  std::map<std::uint64_t, Watch> silent_;  // By arrival.
  std::uint64_t arrivals_ = 0;
  std::set<std::string> told_;
};

}  // namespace dlrun::store
