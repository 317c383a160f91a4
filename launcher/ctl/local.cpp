#include "ctl/local.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <set>

#include "base/text.hpp"
#include "ctl/protocol.hpp"
#include "os/spawn.hpp"

namespace dlrun::ctl {
namespace {

constexpr Milliseconds kTimeToDescribe = 5 * kSecond;
constexpr Milliseconds kTimeToServe = 20 * kSecond;

struct Call {
  Answer answer;
  Descriptor socket;
};

// Each connection is listed under its listener's name too.
std::set<std::string> socket_names(const std::string& prefix) {
  const std::string table = read_small_file("/proc/net/unix").value_or("");
  std::set<std::string> names;
  for (const auto word : split_words(table)) {
    if (word.starts_with('@') && word.substr(1).starts_with(prefix)) names.emplace(word.substr(1));
  }
  return names;
}

// It does not wait for a listener whose queue is full.
std::optional<Call> call_own(const std::string& name) {
  Descriptor connection(must(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a socket"));
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length =
      offsetof(sockaddr_un, sun_path) + 1 + name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  ucred peer{};
  socklen_t size = sizeof peer;
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), length) != 0 ||
      getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid())
    return std::nullopt;
  return Call{{std::string(split(name, '/').at(2)), {}, peer.pid}, std::move(connection)};
}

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
  for (const auto& name : socket_names(control_socket_prefix() + (job.empty() ? "" : job + "/"))) {
    auto call = call_own(name);
    if (call && send(call->socket.get(), frame.data(), frame.size(), MSG_NOSIGNAL) > 0)
      calls.push_back(std::move(*call));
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
