#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "os/event_loop.hpp"
#include "protocol/messages.hpp"

namespace dlrun {

// The node's end of docs/client-protocol.md. It answers what is local, and passes the rest to the launcher.
class Clients {
 public:
  struct Admission {
    std::string job;
    int attempt = 0;
    int first_rank = 0;
    int workers = 0;
  };

  Clients(Admission admission, std::function<void(Calls)> forward);

  // The value of DLRUN_SOCKET.
  const std::string& address() const { return address_; }

  void deliver(const Reply& reply);
  void note_stopping() { stopping_ = true; }

  // When the rank last sent a request or got an answer; 0 if never.
  Milliseconds last_call(int rank) const { return last_calls_.at(rank - admission_.first_rank); }

  // Forwards the calls that are being held back to travel together.
  void flush();

 private:
  struct Client {
    Watch socket;
    std::optional<int> rank;  // Once it has said hello.
    bool awaits_reply = false;
    bool at_barrier = false;
    std::string incoming;
    std::shared_ptr<const std::string> outgoing;  // Shared, since a broadcast can be large.
    std::size_t sent = 0;
  };

  void accept_clients();
  void read(std::int64_t number);
  void serve(std::int64_t number, Client& client, Fields request);
  Fields greet(Client& client, const Fields& hello) const;
  static void send(Client& client, std::shared_ptr<const std::string> frame);
  static void write(Client& client);
  void drop(std::int64_t number);

  Admission admission_;
  std::function<void(Calls)> forward_;
  std::string address_;
  Watch listener_;
  std::map<std::int64_t, Client> clients_;
  std::int64_t last_number_ = 0;
  bool stopping_ = false;
  std::vector<Milliseconds> last_calls_;
  std::vector<Call> held_;
  int arrivals_ = 0;  // Clients at a barrier.
  Timer flush_timer_;
};

}  // namespace dlrun
