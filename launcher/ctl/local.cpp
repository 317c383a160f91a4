#include "ctl/local.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "base/text.hpp"
#include "ctl/protocol.hpp"
#include "os/sockets.hpp"
#include "os/spawn.hpp"

namespace dlrun::ctl {
namespace {

constexpr Milliseconds kTimeToDescribe = 5 * kSecond;
constexpr Milliseconds kTimeToServe = 20 * kSecond;

struct Call {
  Answer answer;
  Descriptor socket;
};

// Absent if the job has ended.
std::optional<Fields> await_answer(const Call& call, Milliseconds deadline) {
  std::array<char, 16384> buffer{};
  std::string received;
  while (true) {
    pollfd readable{call.socket.get(), POLLIN, 0};
    if (poll(&readable, 1, static_cast<int>(std::max<Milliseconds>(0, deadline - monotonic_now()))) == 0) {
      return Fields{"error", format("the launcher of job {} on this host does not answer", call.answer.job),
                    format("see whether its process, {}, is stopped", call.answer.launcher)};
    }
    const auto count = read_some(readable.fd, buffer.data(), buffer.size());
    if (count == 0) return std::nullopt;
    received.append(buffer.data(), count.value_or(0));
    auto frame = take_fields(received);
    if (!frame) return Fields{"error", "cannot read the job's answer: " + frame.error().message, ""};
    if (*frame && !(*frame)->empty()) return std::move(*frame);
  }
}

}  // namespace

std::vector<Answer> ask_here(const std::string& job, const Fields& request) {
  const std::string frame = encode_fields(request);
  std::vector<Call> calls;
  for (const auto& name : list_abstract_addresses(control_socket_prefix() + (job.empty() ? "" : job + "/"))) {
    Descriptor socket = call_own_user(name);
    if (!socket || send(socket.get(), frame.data(), frame.size(), MSG_NOSIGNAL) <= 0) continue;
    const pid_t launcher = process_at_other_end(socket.get());
    calls.push_back({{std::string(split(name, '/').at(2)), {}, launcher}, std::move(socket)});
  }
  const Milliseconds deadline = monotonic_now() + (job.empty() ? kTimeToDescribe : kTimeToServe);
  std::vector<Answer> answers;
  for (auto& call : calls) {
    auto fields = await_answer(call, deadline);
    if (!fields) continue;
    call.answer.fields = std::move(*fields);
    answers.push_back(std::move(call.answer));
  }
  return answers;
}

}  // namespace dlrun::ctl
