#include "bootstrap/ssh_relay.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <map>

#include "base/format.hpp"
#include "bootstrap/bootstrap.hpp"
#include "bootstrap/remote_command.hpp"
#include "machine/installation.hpp"
#include "net/link.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "os/watchdog.hpp"
#include "protocol/codec.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kHoldReports = 50;

Host host_of(const Login& login) { return {.name = login.host, .user = login.user, .port = login.port}; }

class SshRelay {
 public:
  SshRelay(Introduction introduction, std::shared_ptr<Link> link, Descriptor lifeline);

 private:
  struct Client {
    std::unique_ptr<BootstrapProcess> process;
    bool announced = false;
  };

  void on_order(LinkEnvelope order);
  void begin(LogIn request);
  void start(const Login& login);
  void on_output_line(int agent, std::string_view line);
  void cancel(int agent);
  void reap();
  void report(int agent, LinkMessage message);
  void advance();
  void flush();

  Introduction introduction_;
  std::shared_ptr<Link> link_;
  WatchdogLink watchdog_;
  LogIn request_;
  std::deque<Login> waiting_;
  std::map<int, Client> clients_;  // By agent.
  std::map<pid_t, int> agent_of_;
  int connecting_ = 0;
  std::vector<LinkEnvelope> held_;
  Timer hold_;
};

// A signal to all of a node's dlrun processes is the agent's to report. The other nodes must keep their grace period.
SshRelay::SshRelay(Introduction introduction, std::shared_ptr<Link> link, Descriptor lifeline)
    : introduction_(introduction),
      link_(std::move(link)),
      watchdog_(std::move(lifeline), {.on_forwarded_signal = [](int) {},
                                      .on_own_signal =
                                          [this](ReceivedSignal signal) {
                                            if (signal.number == SIGCHLD) reap();
                                          },
                                      .on_watchdog_gone = stop_event_loop}),
      hold_([this] { flush(); }) {
  link_->set_handlers({.on_link_message = [this](LinkEnvelope order) { on_order(std::move(order)); },
                       .on_broken = [](const std::string&) { stop_event_loop(); }});
  link_->keep_alive(introduction.timeout);
}

void SshRelay::on_order(LinkEnvelope order) {
  if (auto* request = std::get_if<LogIn>(&order.message)) begin(std::move(*request));
  if (std::holds_alternative<CancelLogin>(order.message)) cancel(order.agent);
  if (std::holds_alternative<EndLogins>(order.message)) {
    waiting_.clear();
    for (const auto& [agent, client] : clients_) client.announced ? client.process->dismiss_agent() : cancel(agent);
  }
  advance();
}

// Relays cannot count each other's logins, so those that would pass through one sshd are left to the head.
void SshRelay::begin(LogIn request) {
  request_ = std::move(request);
  link_->keep_alive(request_.timeouts.node);
  // --ssh may name files by relative paths.
  if (request_.logins.empty() || chdir(request_.directory.c_str()) != 0) return;
  const SshdSharing sharing = find_sshd_sharing(request_.client, host_of(request_.logins.front()),
                                                host_of(request_.logins.back()), current_environment());
  if (sharing == SshdSharing::kOwn) waiting_.assign(request_.logins.begin(), request_.logins.end());
}

void SshRelay::start(const Login& login) {
  const int agent = login.agent;
  auto command = ssh_command(request_.client, host_of(login), request_.remote, current_environment());
  if (!command) return waiting_.clear();
  const auto& process = clients_[agent].process = std::make_unique<BootstrapProcess>(
      start_bootstrap({.via = Via::kSsh, .command = std::move(*command)}),
      BootstrapProcess::Handlers{.on_output_line = [this, agent](auto line) { on_output_line(agent, line); },
                                 .on_error_line =
                                     [this, agent](auto line) {
                                       report(agent, LoginSaid{std::string(line), true});
                                     }});
  process->write(request_.first_input);
  agent_of_[process->pid()] = agent;
  ++connecting_;
}

void SshRelay::on_output_line(int agent, std::string_view line) {
  report(agent, LoginSaid{std::string(line)});
  const auto announcement = decode_announcement(line);
  Client& client = clients_.at(agent);
  if (decode_call_for_copy(line)) return client.process->send_copy();
  if (!announcement || announcement->protocol != kProtocol || std::exchange(client.announced, true)) return;
  client.process->write(encode_introduction(introduction_));
  --connecting_;
  advance();
}

void SshRelay::cancel(int agent) {
  std::erase_if(waiting_, [&](const Login& login) { return login.agent == agent; });
  const auto client = clients_.find(agent);
  if (client == clients_.end()) return;
  client->second.process->close_stdio();
  kill(client->second.process->pid(), SIGTERM);
}

void SshRelay::reap() {
  reap_children([this](pid_t pid, int status) {
    const auto ended = agent_of_.extract(pid);
    if (!ended) return;
    const int agent = ended.mapped();
    clients_.at(agent).process->drain();
    if (!clients_.extract(agent).mapped().announced) --connecting_;
    report(agent, LoginEnded{status});
  });
  advance();
}

void SshRelay::report(int agent, LinkMessage message) {
  held_.push_back({agent, std::move(message)});
  if (!hold_.is_running()) hold_.start(kHoldReports);
}

// The head links a branch only when it knows all its agents, so the last announcement is the one that hurries.
void SshRelay::advance() {
  while (!waiting_.empty() && connecting_ < kMostLogins) {
    const Login login = std::move(waiting_.front());
    waiting_.pop_front();
    start(login);
  }
  const bool is_last = !held_.empty() && std::holds_alternative<LoginSaid>(held_.back().message) && connecting_ == 0;
  if (is_last || clients_.empty()) flush();
  if (clients_.empty()) stop_event_loop();
}

void SshRelay::flush() {
  hold_.stop();
  link_->send_together(std::exchange(held_, {}));
}

void serve(Descriptor lifeline) {
  raise_descriptor_limit();
  const Announcement announcement{.name = own_host_name(), .contact = {random_id()}};
  const auto greeting = greet_head(announcement, lifeline);
  if (!greeting) return remove_staged_copy();
  auto link = std::make_shared<Link>(Channel(Channel::Role::kCallee, greeting->key, announcement.contact.id),
                                     duplicate(STDIN_FILENO), duplicate(STDOUT_FILENO));
  const SshRelay ssh_relay(greeting->introduction, std::move(link), std::move(lifeline));
  run_event_loop();
  kill_descendants(kSecond);
  remove_staged_copy();
}

}  // namespace

int run_ssh_relay() {
  Watchdog watchdog(serve);
  return watchdog.watch([](ReceivedSignal) {}, STDIN_FILENO) == 0 ? 0 : kExitOwnFailure;
}

namespace {

constexpr Milliseconds kShortestTimeout = 5 * kSecond;

}  // namespace

SshRelayLink::SshRelayLink(const LogIn& request, Handlers handlers)
    : request_(request),
      handlers_(std::move(handlers)),
      stall_([this] { take_back(format("no answer for {}", describe_duration(timeout_))); }) {
  for (const auto& login : request.logins) pending_.insert(login.agent);
}

// A firewall between the nodes may swallow ssh's packets, and the head must have time left to log in itself.
void SshRelayLink::expect(Milliseconds login_time) {
  if (pending_.empty()) return;
  timeout_ = std::min(std::max(kShortestTimeout, 4 * login_time), request_.timeouts.start / 4);
  stall_.start(timeout_);
}

void SshRelayLink::open(std::shared_ptr<Link> link, Milliseconds login_time) {
  if (pending_.empty()) return;
  expect(login_time);
  link_ = std::move(link);
  link_->set_handlers({.on_open =
                           [this] {
                             if (pending_.empty()) return link_->close();
                             link_->send({.message = request_});
                             link_->keep_alive(request_.timeouts.node);
                           },
                       .on_link_message = [this](const LinkEnvelope& report) { on_report(report); },
                       .on_broken =
                           [this](const std::string&) {
                             is_lost_ = !is_dismissed_;
                             take_back("the ssh relay has ended");
                           }});
}

void SshRelayLink::note_announced(int agent) {
  announced_.insert(pending_.extract(agent));
  pending_.empty() ? stall_.stop() : stall_.start(timeout_);
}

void SshRelayLink::take_back(const std::string& reason) {
  stall_.stop();
  for (const int agent : std::exchange(pending_, {})) {
    if (link_) link_->send({agent, CancelLogin{}});
    handlers_.on_taken_back(agent, reason);
  }
}

void SshRelayLink::dismiss() {
  is_dismissed_ = true;
  pending_.clear();
  stall_.stop();
  if (link_) link_->is_open() ? link_->send({.message = EndLogins{}}) : link_->close();
}

void SshRelayLink::on_report(const LinkEnvelope& report) {
  const int agent = report.agent;
  if (!pending_.contains(agent) && !announced_.contains(agent)) return;
  if (const auto* said = std::get_if<LoginSaid>(&report.message)) return handlers_.on_line(agent, *said);
  const auto* ended = std::get_if<LoginEnded>(&report.message);
  if (ended == nullptr) return;
  if (announced_.erase(agent) > 0) return handlers_.on_exit(agent, ended->wait_status);
  pending_.erase(agent);
  handlers_.on_taken_back(agent, "its client " + describe_wait_status(ended->wait_status));
}

}  // namespace dlrun
