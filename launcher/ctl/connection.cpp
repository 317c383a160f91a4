#include "ctl/connection.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "base/text.hpp"
#include "ctl/protocol.hpp"
#include "ctl/search.hpp"
#include "os/sockets.hpp"

namespace dlrun::ctl {
namespace {

constexpr std::string_view kFrameMark = "dlrun-frame ";
constexpr Milliseconds kTimeToAnswer = kTimeForHead + 10 * kSecond;
constexpr Milliseconds kTimeToRead = 4 * kSecond;
constexpr Milliseconds kRelayPause = 200;

std::string as_line(const Fields& fields) { return format("\n{}{}\n", kFrameMark, to_hex(encode_fields(fields))); }

// Removes the lines up to the first whole frame.
std::optional<Fields> take_line(std::string& text) {
  for (std::size_t end = 0; (end = text.find('\n')) != std::string::npos;) {
    const std::string line = text.substr(0, end);
    text.erase(0, end + 1);
    if (!line.starts_with(kFrameMark)) continue;
    if (auto fields = decode_fields(from_hex(line.substr(kFrameMark.size())).value_or(""))) return fields;
  }
  return std::nullopt;
}

bool send_all(int socket, std::string_view bytes) {
  return ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

// False at its end.
bool read_more(int descriptor, std::string& text) {
  std::array<char, 65536> buffer{};
  const auto count = read_some(descriptor, buffer.data(), buffer.size());
  text.append(buffer.data(), count.value_or(0));
  return count != 0;
}

}  // namespace

Connection::Connection(const std::string& job) : state_(State::kNoJob) {
  for (auto& [id, address, socket] : call_jobs_here(job)) {
    address_ = std::move(address);
    state_ = State::kOpen;
  }
}

Connection::Connection(Command relay, std::string_view script) : state_(State::kOpening), errors_(make_memory_file()) {
  // SIGTERM lets srun end its step. Another thread than the first may end before the connection does.
  relay.orphan_signal = syscall(SYS_gettid) == getpid() ? SIGTERM : 0;
  auto [ours, theirs] = make_socket_pair();
  relay_ = spawn(relay, {theirs.get(), theirs.get(), errors_.get()}).pid;
  socket_ = std::move(ours);
  send_all(socket_.get(), script);
}

void Connection::close() {
  state_ = State::kBroken;
  socket_.close();
  if (relay_ == 0) return;
  kill(-relay_, SIGTERM);
  kill(relay_, SIGTERM);  // It may not have its own group yet.
  waitpid(std::exchange(relay_, 0), nullptr, 0);
}

bool Connection::is_direct() const { return address_.starts_with(control_socket_prefix(ControlEnd::kHead)); }

Connection::State Connection::await_opening(Milliseconds limit) {
  if (state_ != State::kOpening) return state_;
  if (const auto first = receive(limit, nullptr)) state_ = *first == Fields{"open"} ? State::kOpen : State::kNoJob;
  return state_;
}

std::string Connection::problem() const {
  const std::string said = errors_ ? read_whole_file(errors_) : "";
  return trim(said).empty() ? "no answer" : printable(trim(split(trim(said), '\n').back()));
}

std::optional<Fields> Connection::ask(const Fields& request, const OnIdle& on_idle) {
  send(request);
  // A reader can ask again at no cost, and should soon notice that the host at the other end has died.
  auto answer = await_answer(request.at(0) == "output" ? kLongestPoll + kTimeToRead : kTimeToAnswer, on_idle);
  if (!answer) state_ = State::kBroken;
  return answer;
}

void Connection::send(const Fields& request) {
  if (await_opening(kTimeToAnswer) != State::kOpen) return;
  if (relay_ == 0) socket_ = call_own_user(address_);
  if (!send_all(socket_.get(), relay_ == 0 ? encode_fields(request) : as_line(request))) state_ = State::kBroken;
}

std::optional<Fields> Connection::await_answer(Milliseconds limit, const OnIdle& on_idle) {
  auto answer = state_ == State::kOpen ? receive(limit, on_idle) : std::nullopt;
  if (!answer || !answer->empty()) return answer;
  state_ = State::kBroken;
  return std::nullopt;
}

void Connection::run_last(std::string_view script, const std::function<void(std::string_view)>& on_output) {
  send_all(socket_.get(), script);
  pollfd readable{socket_.get(), POLLIN, 0};
  for (std::string bytes; poll(&readable, 1, kTimeToAnswer) > 0 && read_more(socket_.get(), bytes); bytes.clear())
    on_output(bytes);
}

std::optional<Fields> Connection::receive(Milliseconds limit, const OnIdle& on_idle) {
  Milliseconds deadline = monotonic_now() + limit;
  while (true) {
    if (auto frame = take_frame()) return frame;
    const Milliseconds wait = on_idle ? on_idle() : limit;
    const Milliseconds left = std::max<Milliseconds>(deadline - monotonic_now(), 0);
    pollfd readable{socket_.get(), POLLIN, 0};
    if (poll(&readable, 1, static_cast<int>(std::min(wait, left))) <= 0) {
      if (left == 0) return std::nullopt;
    } else if (!read_more(socket_.get(), received_)) {
      state_ = State::kBroken;
      return std::nullopt;
    } else {
      deadline = monotonic_now() + limit;  // A long answer over a slow line is no silence.
    }
  }
}

std::optional<Fields> Connection::take_frame() {
  if (relay_ != 0) return take_line(received_);
  auto frame = take_fields(received_);
  return frame ? std::move(*frame) : Fields();
}

int relay_requests(const std::string& job) {
  Connection connection(job);
  const bool is_open = connection.await_opening(0) == Connection::State::kOpen;
  write_all(STDOUT_FILENO, is_open ? as_line({"open"}) : as_line({"none"}));
  // Nothing comes while an answer is awaited, but the end.
  const auto leave_with_caller = [] {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    if (poll(&input, 1, 0) > 0) _exit(0);
    return kRelayPause;
  };
  std::string input;
  while (is_open && read_more(STDIN_FILENO, input)) {
    const auto request = take_line(input);
    if (!request) continue;
    const auto answer = connection.ask(*request, leave_with_caller);
    if (!answer || write_all(STDOUT_FILENO, as_line(*answer)) != 0) break;
  }
  return 0;
}

std::string no_job_line() { return std::string(trim(as_line({"none"}))); }

}  // namespace dlrun::ctl
