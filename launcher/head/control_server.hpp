#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/bytes.hpp"
#include "controller/controller.hpp"
#include "diagnosis/activity_rates.hpp"
#include "head/journal.hpp"
#include "os/buffered_socket.hpp"

namespace dlrun {

// What dlrun-ctl's answers are made from.
struct JobView {
  const JobSpec& job;
  const Controller& controller;
  Milliseconds age;
  const ActivityRates& rates;
};

// Answers dlrun-ctl; see ctl/protocol.hpp.
class ControlServer {
 public:
  struct Handlers {
    std::function<void(Inspect::Depth, Milliseconds limit, Inspections::Handler)> inspect;
    std::function<void(int)> pass_signal;
    std::function<void(int signal)> stop;
    // False unless it knows the request. It may answer later.
    std::function<bool(const Fields& request, const std::function<void(const Fields&)>& answer)> serve_other;
    std::function<void(const OrderEnvelope&)> send;
  };

  ControlServer(const JobSpec& job, const Controller& controller, const Journal& journal, Handlers handlers);

  // From a dlrun-ctl on that agent's node.
  void on_call(int agent, const ControlCall& call);

  // The nodes will answer no more.
  void on_concluded();

 private:
  using Wording = std::function<std::string(const Inspection&)>;

  struct Session {
    Session(ControlServer& server, int number);

    std::optional<BufferedSocket> socket;
    std::optional<std::pair<int, std::int64_t>> caller;  // Without a socket: an agent, and its call.
    Timer timeout;
    bool has_asked = false;
    Wording wording;  // While the nodes are being asked.
  };

  void accept_callers();
  void read(int number);
  void answer(int number, const Fields& fields);
  std::optional<Fields> serve(int number, const Fields& request);
  Fields send_signal(const std::string& name);
  void inspect(int number, Inspect::Depth depth, Milliseconds limit, Wording wording);
  void on_inspected(int number, const Inspection& found);
  bool has_ranks() const { return !concluded_ && controller_.attempt().has_ranks(); }
  JobView view() const;

  const JobSpec& job_;
  const Controller& controller_;
  const Journal& journal_;
  const Handlers handlers_;
  const Milliseconds began_;
  Watch listener_;
  std::map<int, Session> sessions_;
  ActivityRates rates_;
  int last_number_ = 0;
  bool concluded_ = false;
};

}  // namespace dlrun
