#include "job/outcome.hpp"

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

std::string last_lines(std::string_view text) {
  constexpr std::size_t kShown = 10;
  if (trim(text).empty()) return {};
  const auto lines = split(text.substr(0, text.find_last_not_of("\r\n") + 1), '\n');
  std::string shown;
  for (std::size_t index = lines.size() - std::min(lines.size(), kShown); index < lines.size(); ++index) {
    shown += "\n  " + printable(lines[index]);
  }
  return shown;
}

}  // namespace

std::string describe_exit(const Exited& exited, const NodePlan& node) {
  const auto gpu = node.gpu_of(exited.rank - node.first_rank);
  const auto who = format("rank {} on {}{}", exited.rank, node.host, gpu ? format(" (GPU {})", printable(*gpu)) : "");
  if (exited.spawn_error) return format("{} did not start: {}", who, exited.spawn_error->message);
  if (exited.signal != 0) return format("{} was killed by {}", who, signal_name(exited.signal));
  return format("{} exited with status {}", who, exited.code);
}

Outcome rank_failed(const Exited& exited, const NodePlan& node, int others_running) {
  Error error = exited.spawn_error.value_or(Error{.status = exited.code});
  error.message = describe_exit(exited, node);
  if (exited.signal != 0) error.status = kExitSignalBase + exited.signal;
  if (exited.signal == SIGKILL) error.hint = "dlrun did not send it; the usual sender is the out-of-memory killer";
  if (others_running == 1) error.message += "; the other rank was stopped";
  if (others_running > 1) error.message += format("; the other {} ranks were stopped", others_running);
  error.message += last_lines(exited.unseen_stderr);
  return {error};
}

Outcome rank_aborted(const Aborted& aborted, const NodePlan& node) {
  const int status = aborted.code & 0xff;
  return {Error{format("rank {} on {} aborted the job with code {}{}", aborted.rank, node.host, aborted.code,
                       last_lines(aborted.message)),
                "", status == 0 ? 1 : status}};
}

Outcome stopped_by_signal(int signal, const std::string& host) {
  // A reader that has seen enough, as in `| head`, is not worth a message.
  if (signal == SIGPIPE) return {Error{.status = kExitSignalBase + signal}};
  return {Error{format("the job was stopped by {}{}", signal_name(signal), host.empty() ? "" : " on " + host), "",
                kExitSignalBase + signal}};
}

Outcome node_lost(int agent, const std::string& host, const std::string& reason) {
  return {Error{format("lost node {}: {}", host, reason),
                "check that the node is up and reachable; --node-timeout sets how long it may be silent"},
          agent};
}

}  // namespace dlrun
