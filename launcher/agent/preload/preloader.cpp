#include "agent/preload/preloader.hpp"

#include <unistd.h>

#include "base/format.hpp"
#include "base/text.hpp"
#include "net/secret.hpp"
#include "os/processes.hpp"
#include "os/sockets.hpp"

namespace dlrun {

Preloader::Preloader(std::function<void(Report)> report)
    : report_(std::move(report)), soon_([this] { advance(); }), limit_([this] { on_time_out(); }) {}

void Preloader::take(Order order) {
  cancel();
  order_ = std::move(order);
  personal_traits_ = personal_traits(order_.ranks, order_.setup.python.head);
  if (!listener_) {
    modules_ = order_.modules;
    address_ = format("dlrun-preload-{:016x}", random_id());
    listener_ = Watch(listen_on_abstract_address(address_), [this] { accept_callers(); });
    listener_.want({.read = true});
  }
  if (order_.on_ready) limit_.start(order_.limit);
  soon_.start(0);
}

void Preloader::cancel() {
  order_.on_ready = nullptr;
  has_asked_ = false;
  blanks_.clear();
  limit_.stop();
}

Child Preloader::start(int local_rank, Streams streams) {
  const RankStart& rank = order_.ranks.at(local_rank);
  if (blanks_.empty()) return spawn(rank.command, streams);
  return make_rank(std::move(blanks_.at(local_rank)), rank, order_.setup.python.head, parent_->imports(), streams);
}

void Preloader::on_exit(pid_t pid, int wait_status) {
  if (std::erase_if(blanks_, [pid](const Blank& blank) { return blank.pid == pid; }) > 0) {
    give_up("a forked rank was killed before it could start");
  } else if (pid == parent() && parent_->is_ready() && !has_asked_) {
    parent_.reset();  // Perhaps for its memory. The next attempt imports again.
  } else if (pid == parent()) {
    parent_->on_exit(wait_status);
  }
  if (order_.on_ready || parent_) soon_.start(0);
}

void Preloader::accept_callers() {
  while (Descriptor socket = accept_own_user(listener_.descriptor())) {
    const pid_t caller = process_at_other_end(socket.get());
    if (caller == parent() && caller != 0 && !parent_->has_called()) {
      parent_->on_called(std::move(socket));
    } else if (has_asked_ && blanks_.size() < order_.ranks.size() &&
               read_process_status(caller).value_or(ProcessStatus()).parent == getpid()) {
      blanks_.push_back({caller, std::move(socket)});
    }
  }
  if (parent_) advance();
}

void Preloader::on_time_out() {
  const std::string limit = describe_duration(order_.limit) + " (--start-timeout)";
  if (parent_ && python_obeys_ && !parent_->is_ready()) {
    parent_->give_up("takes more than " + limit);
  } else {
    give_up("Python did not fork the ranks within " + limit);
  }
  advance();
}

void Preloader::advance() {
  if (parent_ && !python_obeys_) {
    if (!parent_->has_called() && !parent_->has_exited()) return;
    python_obeys_ = parent_->has_called();
    parent_.reset();
    if (!python_obeys_) {
      give_up(format("{} does not let dlrun in; it needs Python 3.8 with ctypes, without -I, -E, -S or a wrapper",
                     quote(join(order_.setup.python.interpreter, " "))));
    }
  }
  if (const auto unfitness = parent_ ? parent_->unfitness(personal_traits_) : std::nullopt) leave_out(*unfitness);
  if (parent_ && parent_->is_stale_for(order_.ranks.front())) {
    report_(Remark{"--preload: importing again, since a variable that the imports read has changed", true});
    parent_.reset();
  }
  if (!parent_ && !modules_.empty()) return start_parent();
  if (!order_.on_ready || (parent_ && !parent_->is_ready())) return;
  if (parent_ && !std::exchange(has_asked_, true)) parent_->ask_for_blanks(order_.ranks.size());
  if (parent_ && blanks_.size() < order_.ranks.size()) return;

  if (parent_) report_(Remark{"--preload: forking the ranks after importing " + join(modules_, ", "), true});
  std::exchange(order_.on_ready, nullptr)();
  cancel();
  if (!order_.keeps_parent) parent_.reset();
}

// A Python that ignored the hook would run the program, so the first one is given none.
void Preloader::start_parent() {
  WarmParent::Task task{order_.ranks.front(), modules_, personal_traits_};
  if (!python_obeys_) {
    Command& command = task.basis.command;
    command.arguments = order_.setup.python.interpreter;
    command.path = command.arguments.front();
    command.arguments.insert(command.arguments.end(), {"-c", ""});
    task.modules.clear();
  }
  has_asked_ = false;
  blanks_.clear();
  if (order_.on_ready) limit_.start(order_.limit);
  parent_ = std::make_unique<WarmParent>(order_.setup, std::move(task), address_, [this] { advance(); });
}

void Preloader::leave_out(const Unfitness& unfitness) {
  if (unfitness.module.empty()) return give_up("starting Python " + unfitness.reason);
  parent_.reset();
  blanks_.clear();
  std::erase(modules_, unfitness.module);
  report_(Remark{format("--preload leaves {} to each rank: its import {}", unfitness.module, unfitness.reason)});
}

void Preloader::give_up(const std::string& reason) {
  parent_.reset();
  blanks_.clear();
  modules_.clear();
  report_(Remark{"--preload is off: " + reason});
}

}  // namespace dlrun
