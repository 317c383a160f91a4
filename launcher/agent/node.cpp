#include "agent/node.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <memory>
#include <system_error>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "os/interfaces.hpp"
#include "variables/ranks.hpp"

namespace dlrun {

Node::Node(Member self, bool holds_master_port, Milliseconds grace, Handlers handlers)
    : self_(std::move(self)),
      handlers_(std::move(handlers)),
      master_port_(holds_master_port ? reserve_port() : BoundSocket()),
      workers_(grace, {.on_exit = [this](int rank, int status, auto failure) { on_exit(rank, status, failure); },
                       .on_gone = [this](const auto& stuck) { on_processes_gone(stuck); }}),
      output_({.on_output = [this](Output output) { handlers_.report(std::move(output)); },
               .has_room = handlers_.has_room,
               .on_log_failure =
                   [this](int error_number) {
                     handlers_.report(
                         Warning{format("the logs in {} on {} are incomplete: {}; the job goes on",
                                        quote(job_.streams.log_directory), self_.name, error_text(error_number))});
                   },
               .on_progress = handlers_.on_progress}) {}

void Node::obey(Message order) {
  std::visit(Overloaded{
                 [&](Prepare& preparation) {
                   job_ = std::move(preparation.job);
                   prepare();
                 },
                 [&](World& world) { world_ = std::move(world); },
                 [&](Start& share) { start(share.node); },
                 [&](Signal& signal) { workers_.signal(signal.number); },
                 [&](Stop& stop) {
                   stopping_ = true;
                   workers_.stop(stop.signal);
                 },
                 [&](Input& input) {
                   if (input_) input_->feed(std::move(input.bytes));
                 },
                 [](auto&) {},
             },
             order);
}

void Node::prepare() {
  run_in_background([this] {
    return [this, preparation = prepare_node(job_, self_.name), interfaces = list_interfaces()] {
      if (!preparation) return handlers_.report(Refused{preparation.error()});
      command_ = preparation->command;
      handlers_.report(Ready{preparation->gpus, interfaces, self_.contact, master_port_.port});
    };
  });
}

void Node::start(const NodePlan& plan) {
  if (job_.streams.log_directory.empty()) {
    std::vector<Logs> none(plan.workers);
    return start_workers(plan, none);
  }
  run_in_background([this, plan] {
    return [this, plan, logs = std::make_shared<Result<std::vector<Logs>>>(open_logs(job_, plan))] {
      if (!*logs) return handlers_.report(Refused{logs->error()});
      if (!stopping_) start_workers(plan, **logs);
    };
  });
}

Result<std::vector<Node::Logs>> Node::open_logs(const JobSpec& job, const NodePlan& plan) {
  std::vector<Logs> all(plan.workers);
  int rank = plan.first_rank;
  for (auto& logs : all) {
    for (const auto& [file, suffix] : {std::pair(&logs.out, "out"), std::pair(&logs.err, "err")}) {
      // Appending keeps what a requeued job wrote before.
      const std::string path = log_path(job, rank, suffix);
      const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
      if (descriptor < 0) {
        const int problem = errno;
        return Error{format("cannot open {} on {}: {}", quote(path), plan.host, error_text(problem)),
                     problem == EMFILE ? "use fewer workers per node, or raise ulimit -n" : "choose another --log-dir"};
      }
      *file = Descriptor(descriptor);
    }
    ++rank;
  }
  return all;
}

void Node::start_workers(const NodePlan& plan, std::vector<Logs>& logs) {
  int local_rank = 0;
  try {
    const Descriptor null = open_null();
    for (; local_rank < plan.workers; ++local_rank) start_worker(plan, local_rank, std::move(logs[local_rank]), null);
  } catch (const std::system_error& error) {
    handlers_.report(
        Exited{.rank = plan.first_rank + local_rank,
               .spawn_error = Error{error.what(), "use fewer workers per node, or raise ulimit -n and -u"}});
  }
}

void Node::start_worker(const NodePlan& plan, int local_rank, Logs logs, const Descriptor& null) {
  const Seat seat{job_, world_, plan, local_rank};
  Command command = command_;
  for (auto& [name, value] : rank_variables(seat, command_.environment)) command.environment[name] = std::move(value);

  const bool shown = !job_.streams.shown_ranks || includes(*job_.streams.shown_ranks, seat.rank());
  const Descriptor out = output_.open(seat.rank(), Stream::kOut, shown, std::move(logs.out));
  const Descriptor err = output_.open(seat.rank(), Stream::kErr, shown, std::move(logs.err));
  Pipe input = seat.rank() == job_.streams.input_rank ? make_pipe() : Pipe();
  workers_.start(seat.rank(), command, {(input.read_end ? input.read_end : null).get(), out.get(), err.get()});
  if (!input.write_end) return;
  input_.emplace(std::move(input.write_end), [this] { handlers_.report(InputWanted{}); });
  handlers_.report(InputWanted{});
}

void Node::on_exit(int rank, int wait_status, std::optional<SpawnFailure> failure) {
  Exited exited{.rank = rank,
                .code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0,
                .signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0};
  if (failure) exited.spawn_error = explain_spawn_failure(command_, *failure);
  if (wait_status != 0 && !stopping_) exited.unseen_stderr = output_.unseen_stderr(rank);
  handlers_.report(std::move(exited));
}

void Node::on_processes_gone(const std::vector<std::string>& stuck) {
  if (!stuck.empty()) {
    handlers_.report(Warning{format("SIGKILL did not end {} on {}; a GPU driver or a file system may be stuck there",
                                    join_briefly(stuck), self_.name)});
  }
  processes_gone_ = true;
  output_.drain();
}

}  // namespace dlrun
