#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.hpp"
#include "os/spawn.hpp"

namespace dlrun::ctl {

// dlrun --control=JOB, or dlrun-ctl with the same, runs relay_requests.
inline constexpr std::string_view kControlFlag = "--control=";

// For many requests to one job, one at a time. It blocks.
class Connection {
 public:
  // It is called before each wait for an answer, and returns how long that wait may be.
  using OnIdle = std::function<Milliseconds()>;

  enum class State : std::uint8_t { kOpening, kOpen, kNoJob, kBroken };

  // To a job with a process on this host.
  explicit Connection(const std::string& job);
  // Through a command that runs relay_requests on another. If that is a shell, `script` makes it do so.
  explicit Connection(Command relay, std::string_view script = "");
  ~Connection() { close(); }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  void close();
  // Whether it lasts as long as the head does, and shares the head's disk.
  bool is_direct() const;

  // Waits for the relay to say whether its host has the job.
  State await_opening(Milliseconds limit);
  // The relay's last words, once it is broken.
  std::string problem() const;

  // As in protocol.hpp, and never empty. Absent if the connection has broken.
  std::optional<Fields> ask(const Fields& request, const OnIdle& on_idle = nullptr);
  // The two halves of that. The answer is also absent if it has yet to come.
  void send(const Fields& request);
  std::optional<Fields> await_answer(Milliseconds limit, const OnIdle& on_idle = nullptr);

  // For a shell whose host does not have the job: runs a script that ends the shell, and passes on what it prints.
  void run_last(std::string_view script, const std::function<void(std::string_view)>& on_output);

 private:
  std::optional<Fields> receive(Milliseconds limit, const OnIdle& on_idle);
  std::optional<Fields> take_frame();

  State state_;
  std::string address_;  // Without a relay.
  pid_t relay_ = 0;
  Descriptor socket_;
  Descriptor errors_;
  std::string received_;
};

// Passes requests from stdin to the job on this host, and the answers to stdout, until either end has gone. Each frame
// is a line of text, since a login shell or srun may add lines of its own.
int relay_requests(const std::string& job);

// The line with which a relay says that its host does not have the job.
std::string no_job_line();

}  // namespace dlrun::ctl
