#include "head/control_server.hpp"

#include <csignal>

#include "base/text.hpp"
#include "ctl/protocol.hpp"
#include "net/secret.hpp"
#include "os/sockets.hpp"
#include "os/spawn.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kTimeForStatus = 2 * kSecond;
constexpr Milliseconds kTimeForStacks = 10 * kSecond;

std::optional<int> signal_called(const std::string& name) {
  for (const int signal : {SIGUSR1, SIGUSR2, SIGTERM, SIGINT, SIGQUIT, SIGKILL}) {
    const std::string known = to_lower(signal_name(signal));
    if (to_lower(name) == known || "sig" + to_lower(name) == known || name == std::to_string(signal)) return signal;
  }
  return std::nullopt;
}

}  // namespace

ControlServer::Session::Session(ControlServer& server, int number, Descriptor connection)
    : socket(std::move(connection), [&server, number] { server.read(number); }),
      patience([&server, number] { server.on_inspected(number, {}); }) {}

// The random part keeps someone who knows the job's id from taking the name first.
ControlServer::ControlServer(const JobSpec& job, const Controller& controller, Handlers handlers)
    : job_(job),
      controller_(controller),
      handlers_(std::move(handlers)),
      began_(monotonic_now()),
      listener_(listen_on_abstract_address(format("{}{}/{:x}", control_socket_prefix(), job.id, random_id())),
                [this] { accept_callers(); }) {
  listener_.want({.read = true});
}

void ControlServer::on_concluded() {
  concluded_ = true;
  for (const auto& [number, session] : sessions_) on_inspected(number, {});
}

void ControlServer::accept_callers() {
  while (Descriptor connection = accept_own_user(listener_.descriptor())) {
    ++last_number_;
    sessions_.try_emplace(last_number_, *this, last_number_, std::move(connection));
  }
}

void ControlServer::read(int number) {
  Session& session = sessions_.at(number);
  session.socket.receive();
  const auto request = take_fields(session.socket.incoming());
  if (session.socket.has_ended() || !request || (*request && std::exchange(session.has_asked, true))) {
    sessions_.erase(number);
  } else if (*request) {
    if (const auto answer = serve(number, **request)) session.socket.send(encode_fields(*answer));
  }
}

// Absent when the answer comes later.
std::optional<Fields> ControlServer::serve(int number, const Fields& request) {
  if (request == Fields{"describe"}) {
    Fields answer = summary_columns(view());
    answer.insert(answer.begin(), "ok");
    return answer;
  }
  if (request == Fields{"stop"}) return send_signal("TERM");
  if (request.size() == 2 && request[0] == "signal") return send_signal(request[1]);
  if (request == Fields{"status"} || request == Fields{"status", "json"}) {
    const auto word = request.size() == 1 ? status_as_table : status_as_json;
    inspect(number, Inspect::Depth::kRanks, kTimeForStatus,
            [this, word](const Inspection& found) { return word(view(), found); });
    return std::nullopt;
  }
  if (request != Fields{"stacks"})
    return Fields{"error", "the job's dlrun does not know that request", "use the dlrun-ctl that came with it"};
  if (!has_ranks()) return Fields{"error", "no rank is running", "dlrun-ctl status tells why"};
  inspect(number, Inspect::Depth::kStacks, kTimeForStacks, stacks_as_text);
  return std::nullopt;
}

Fields ControlServer::send_signal(const std::string& name) {
  const auto signal = signal_called(name);
  if (!signal) return {"error", "cannot send the signal " + quote(name), "give USR1, USR2, TERM, INT, QUIT or KILL"};
  if (*signal != SIGUSR1 && *signal != SIGUSR2) {
    handlers_.stop(*signal);
    return {"ok", format("job {} is stopping\n", job_.id)};
  }
  if (!has_ranks()) return {"error", "no rank is running", "dlrun-ctl status tells why"};
  handlers_.pass_signal(*signal);
  return {"ok", format("job {} passes {} to the ranks that catch it\n", job_.id, signal_name(*signal))};
}

void ControlServer::inspect(int number, Inspect::Depth depth, Milliseconds limit, Wording wording) {
  Session& session = sessions_.at(number);
  session.wording = std::move(wording);
  if (!has_ranks()) return on_inspected(number, {});
  session.patience.start(limit + kSecond);  // An attempt that ends takes its inspections with it.
  handlers_.inspect(depth, limit, [this, number](const Inspection& found) { on_inspected(number, found); });
}

void ControlServer::on_inspected(int number, const Inspection& found) {
  const auto entry = sessions_.find(number);
  if (entry == sessions_.end() || !entry->second.wording) return;
  Session& session = entry->second;
  session.patience.stop();
  session.socket.send(encode_fields({"ok", std::exchange(session.wording, {})(found)}));
}

JobView ControlServer::view() const { return {job_, controller_, monotonic_now() - began_}; }

}  // namespace dlrun
