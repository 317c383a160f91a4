#pragma once

#include <functional>
#include <list>
#include <string_view>

#include "os/buffered_socket.hpp"
#include "protocol/packing.hpp"
#include "workers/feature.hpp"

namespace dlrun {

// The argument of the processes that run the tests. Each reads an CheckOrder from stdin, and answers on the same
// socket.
inline constexpr std::string_view kCheckChildFlag = "--examine";

template <typename Kind>
std::string encode_check_message(const Kind& message) {
  return encode_fields({packing::to_bytes(message)});
}

// Absent while `buffer` holds no whole message.
template <typename Kind>
std::optional<Kind> take_check_message(std::string& buffer) {
  const auto frame = take_fields(buffer);
  if (!frame || !*frame || (*frame)->size() != 1) return std::nullopt;
  return packing::from_bytes<Kind>((*frame)->front());
}

// The agent's side of --check. It sets no time limits: the head does, and the agent's end kills what still runs.
class CheckRunner {
 public:
  explicit CheckRunner(AgentContext& agent);

  void run(CheckOrder order);

 private:
  struct CheckChild {
    explicit CheckChild(Test of_test) : test(of_test) {}

    Test test;
    std::optional<BufferedSocket> socket;
    bool is_done = false;
  };

  void start(const CheckOrder& order, const Environment& variables);
  void receive(CheckChild& child);

  Contact contact_;
  std::function<void(Report)> report_;
  JobSpec job_;
  Environment environment_;
  std::list<CheckChild> children_;
  std::string mark_;
};

}  // namespace dlrun
