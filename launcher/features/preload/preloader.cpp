#include "features/preload/preloader.hpp"

#include <unistd.h>

#include "base/format.hpp"
#include "base/text.hpp"
#include "net/secret.hpp"
#include "os/processes.hpp"
#include "os/sockets.hpp"

namespace dlrun {

Preloader::Preloader(const AgentContext& agent)
    : report_(agent.report), soon_([this] { advance(); }), limit_([this] { on_time_out(); }) {}

void Preloader::take(Request request) {
  cancel();
  request_ = std::move(request);
  personal_traits_ = personal_traits(request_.ranks, request_.setup.python.head);
  if (!listener_) {
    modules_ = request_.modules;
    address_ = format("dlrun-preload-{:016x}", random_id());
    listener_ = Watch(listen_on_abstract_address(address_), [this] { accept_callers(); });
    listener_.want({.read = true});
  }
  if (request_.hold) limit_.start(request_.limit);
  soon_.start(0);
}

void Preloader::cancel() {
  request_.hold = nullptr;
  has_asked_ = false;
  forks_.clear();
  limit_.stop();
}

Child Preloader::start(int index, Streams streams) {
  const RankStart& rank = request_.ranks.at(index);
  Child child = forks_.empty() ? spawn(rank.command, streams)
                               : make_rank(std::move(forks_.at(index)), rank, request_.setup.python.head,
                                           server_->imports(), streams);
  if (index + 1 < std::ssize(request_.ranks)) return child;
  cancel();
  if (!request_.keeps_server) server_.reset();
  return child;
}

void Preloader::on_exit(pid_t pid, int wait_status) {
  if (std::erase_if(forks_, [pid](const ForkedWorker& worker) { return worker.pid == pid; }) > 0) {
    give_up("a forked rank was killed before it could start");
  } else if (pid == server() && server_->is_ready() && !has_asked_) {
    server_.reset();  // Perhaps for its memory. The next attempt imports again.
  } else if (pid == server()) {
    server_->on_exit(wait_status);
  }
  if (request_.hold || server_) soon_.start(0);
}

void Preloader::accept_callers() {
  while (Descriptor socket = accept_own_user(listener_.descriptor())) {
    const pid_t caller = process_at_other_end(socket.get());
    if (caller == server() && caller != 0 && !server_->has_called()) {
      server_->on_called(std::move(socket));
    } else if (has_asked_ && forks_.size() < request_.ranks.size() &&
               read_process_status(caller).value_or(ProcessStatus()).parent == getpid()) {
      forks_.push_back({caller, std::move(socket)});
    }
  }
  if (server_) advance();
}

void Preloader::on_time_out() {
  const std::string limit = describe_duration(request_.limit) + " (--start-timeout)";
  if (server_ && python_obeys_ && !server_->is_ready()) {
    server_->give_up("takes more than " + limit);
  } else {
    give_up("Python did not fork the ranks within " + limit);
  }
  advance();
}

void Preloader::advance() {
  if (server_ && !python_obeys_) {
    if (!server_->has_called() && !server_->has_exited()) return;
    python_obeys_ = server_->has_called();
    server_.reset();
    if (!python_obeys_) {
      give_up(format("{} does not let dlrun in; it needs Python 3.8 with ctypes, without -I, -E, -S or a wrapper",
                     quote(join(request_.setup.python.interpreter, " "))));
    }
  }
  if (const auto unfitness = server_ ? server_->unfitness(personal_traits_) : std::nullopt) leave_out(*unfitness);
  if (server_ && server_->is_stale_for(request_.ranks.front())) {
    report_(Remark{"--preload: importing again, since a variable that the imports read has changed", true});
    server_.reset();
  }
  if (!server_ && !modules_.empty()) return start_server();
  if (!request_.hold || (server_ && !server_->is_ready())) return;
  if (server_ && !std::exchange(has_asked_, true)) server_->ask_for_forks(request_.ranks.size());
  if (server_ && forks_.size() < request_.ranks.size()) return;

  if (server_)
    report_(Remark{"--preload: forking the ranks after importing " + describe_modules(server_->modules()), true});
  request_.hold.reset();
  limit_.stop();
}

void Preloader::start_server() {
  ForkServer::Task task{request_.ranks.front(), modules_, personal_traits_};
  if (!python_obeys_) task = {without_program(request_.setup, task.basis), {}, personal_traits_};
  has_asked_ = false;
  forks_.clear();
  if (request_.hold) limit_.start(request_.limit);
  server_ = std::make_unique<ForkServer>(request_.setup, std::move(task), address_, [this] { advance(); });
}

void Preloader::leave_out(const Unfitness& unfitness) {
  if (unfitness.module.empty() || std::ranges::count(modules_, unfitness.module, &ImportEvent::module) == 0)
    return give_up("starting Python " + unfitness.reason);
  server_.reset();
  forks_.clear();
  const auto unfit = std::ranges::find(modules_, unfitness.module, &ImportEvent::module);
  // A record's order is kept, so all that follows is left out too.
  const bool is_recorded = !unfit->text.empty();
  modules_.erase(unfit, is_recorded ? modules_.end() : unfit + 1);
  if (is_recorded) first_unfit_ = unfitness.module;
  report_(Remark{format("--preload leaves {} to each rank: its import {}", unfitness.module, unfitness.reason),
                 is_recorded});
}

void Preloader::give_up(const std::string& reason) {
  server_.reset();
  forks_.clear();
  modules_.clear();
  report_(Remark{"--preload is off: " + reason});
}

}  // namespace dlrun
