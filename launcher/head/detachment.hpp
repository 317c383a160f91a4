#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "controller/controller.hpp"
#include "head/farewell.hpp"
#include "head/head.hpp"
#include "head/kept_output.hpp"
#include "head/routes_file.hpp"

namespace dlrun {

// Decides when a job may give up its terminal, for --detach or dlrun-ctl detach, and serves those who follow it then.
class Detachment {
 public:
  using Answer = std::function<void(const Fields&)>;

  struct Handlers {
    std::function<void(Milliseconds limit, Inspections::Handler)> inspect_ranks;
    // Nothing needs the terminal any more. Call Head::replace_terminal, and release_front once the job is in its place.
    std::function<void()> on_ready;
  };

  Detachment(Head& head, const Controller& controller, KeptOutput& output, Farewell& farewell, Handlers handlers);

  // Before the job says anything.
  void begin();
  // Before the head hears of it.
  void on_concluded(const Outcome& outcome);

  // After the event loop.
  void finish();

  // False unless the request is one of its own (ctl/protocol.hpp).
  bool serve(const Fields& request, const Answer& answer);

  // Lets the front go, and answers the calls of dlrun-ctl detach. `host` has the head from now on.
  void release_front(FrontRelease::Sequel sequel, const std::string& host, std::function<void()> on_done);

 private:
  enum class Stage { kAttached, kAwaitsWorkers, kAwaitsInput, kAwaitsDisk, kReady, kDetached };

  void serve_detach(const Answer& answer);
  void serve_output(const Fields& request, const Answer& answer);
  std::optional<Error> obstacle() const;
  void enter(Stage stage);
  void advance();
  void await_workers();
  void await_input();
  void answer_callers(const Fields& fields);

  Head& head_;
  const Launch& launch_;
  const Controller& controller_;
  KeptOutput& output_;
  Farewell& farewell_;
  const Handlers handlers_;
  RoutesFile routes_{launch_, [this](const std::string& text) { head_.say(Verbosity::kQuiet, text); }};

  Stage stage_;
  Milliseconds stage_began_ = 0;
  std::vector<Answer> callers_;
  int good_looks_ = 0;  // In a row, at what the stage awaits.
  bool has_told_of_input_ = false;
  std::string last_detach_;  // It changes when attached terminals are to leave.
  Timer timer_{[this] { advance(); }};
};

}  // namespace dlrun
