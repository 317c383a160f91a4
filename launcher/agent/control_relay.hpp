#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "os/buffered_socket.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

// Lets dlrun-ctl on this node reach the head, over the tree; see ctl/protocol.hpp.
class ControlRelay {
 public:
  explicit ControlRelay(std::function<void(ControlCall)> report) : report_(std::move(report)) {}

  // The first call counts.
  void listen(const std::string& job);
  void on_answer(const ControlAnswer& order);
  // The head that has had the open calls will not answer them.
  void on_new_parent();

 private:
  struct Call {
    Call(ControlRelay& relay, std::int64_t number, Descriptor connection);

    BufferedSocket socket;
    Timer timeout;
    bool has_asked = false;
    bool is_awaited = false;
  };

  void accept_callers();
  void read(std::int64_t number);
  static void answer(Call& call, const Fields& fields);

  const std::function<void(ControlCall)> report_;
  Watch listener_;
  std::map<std::int64_t, Call> calls_;
  std::int64_t last_number_ = 0;
};

}  // namespace dlrun
