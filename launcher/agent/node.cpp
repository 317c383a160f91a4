#include "agent/node.hpp"

#include <sys/wait.h>

#include "agent/last_words.hpp"
#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "os/processes.hpp"
#include "protocol/packed_world.hpp"

namespace dlrun {
namespace {

// What is left then, the next run in the output directory removes, or the guard if it is scratch.
constexpr Milliseconds kLeastTimeToTidy = 10 * kSecond;

// A signal from the launcher that comes this soon after Slurm's own is the same one.
constexpr Milliseconds kTimeForEcho = 3 * kSecond;

}  // namespace

Node::Node(int agent, Member self, const Timeouts& timeouts, ScratchSpace& scratch, Preloader& preloader,
           Handlers handlers)
    : agent_(agent),
      self_(std::move(self)),
      timeouts_(timeouts),
      scratch_(scratch),
      preloader_(preloader),
      handlers_(std::move(handlers)),
      workers_(timeouts.grace,
               {.on_exit = [this](int rank, int status, auto failure) { on_exit(rank, status, failure); },
                .on_leftovers =
                    [this](const auto& names) {
                      handlers_.report(Remark{"stopping what the ranks left running: " + join_briefly(names)});
                    },
                .on_gone = [this](const auto& stuck) { on_processes_gone(stuck); },
                .resident = [this] { return preloader_.parent(); },
                .on_other_exit = [this](pid_t pid, int status) { preloader_.on_exit(pid, status); }}),
      output_({.on_output = [this](Output output) { handlers_.report(std::move(output)); },
               .has_room = handlers_.has_room,
               .on_log_failure =
                   [this](int error_number) {
                     handlers_.report(Warning{
                         format("cannot write the logs in {} on {}: {}; the job goes on, and the gap will be marked",
                                quote(job_.streams.log_directory.empty() ? job_.torchrun.logs.directory
                                                                         : job_.streams.log_directory),
                                self_.name, error_text(error_number))});
                   },
               .on_progress = handlers_.on_progress}),
      tidy_limit_([this] {
        is_stuck_ = true;
        on_tidied();
      }),
      sweep_([this] {
        if (!is_stopping()) run_detached([own = venue_->scratch] { ScratchSpace::remove_abandoned(own); });
      }) {}

void Node::obey(Order order) {
  std::visit(Overloaded{
                 [&](Prepare& preparation) { prepare(std::move(preparation)); },
                 [&](PackedWorld& world) { world_ = unpack_world(std::move(world)); },
                 [&](Start& share) { start(share.node); },
                 [&](StandBy&) {
                   stands_by_ = true;
                   stand_by();
                 },
                 [&](Signal& signal) { pass_on(signal.number); },
                 [&](Inspect& request) {
                   inspector_ ? inspector_->inspect(request) : handlers_.report(Inspected{request.round});
                 },
                 [&](Stop& stop) {
                   stage_ = std::max(stage_, Stage::kStopping);
                   if (clients_) clients_->note_stopping();
                   preloader_.cancel();
                   workers_.stop(stop.signal);
                 },
                 [&](FreePorts&) { free_ports(); },
                 [&](Input& input) {
                   if (input_) input_->feed(std::move(input.bytes));
                 },
                 [&](FileOperation& file_operation) { file_operations_.value().run(std::move(file_operation)); },
                 [&](Reply& reply) { clients_.value().deliver(reply); },
                 [&](PeerMessage& peer_message) { deliver(std::move(peer_message)); },
                 [&](WritesTaken&) {
                   if (write_guard_) write_guard_->on_taken();
                 },
                 Ignore<Reserve, Probe, Dismiss, Replies, Examine>(),
             },
             order);
}

void Node::pass_on(int signal) {
  if (signal == SIGSTOP || signal == SIGCONT) {
    if (inspector_) inspector_->excuse_silence();
    return workers_.set_suspended(signal == SIGSTOP);
  }
  const auto direct = signalled_by_slurm_.find(signal);
  if (direct != signalled_by_slurm_.end() && monotonic_now() < direct->second + kTimeForEcho) return;
  if (!logs_.empty()) handlers_.report(Unheard{signal});  // The ranks are yet to start.
  user_signals_.pass(signal);
}

void Node::free_ports() {
  inspector_.reset();
  services_.clear();
  ports_ = {};
}

void Node::retire() {
  stage_ = Stage::kTidied;
  free_ports();
  write_guard_.reset();
  venue_.reset();
  clients_.reset();
  input_.reset();
  python_probe_.reset();
  probe_.reset();
  if (output_.is_drained()) output_.close_logs();
}

void Node::note_signalled(int signal) {
  signalled_by_slurm_[signal] = monotonic_now();
  if (signal != SIGTERM) return;
  workers_.note_signalled();
  if (clients_) clients_->note_stopping();
}

void Node::give_up_claim() {
  if (file_operations_) file_operations_->close();
}

void Node::on_exit(int rank, int wait_status, std::optional<SpawnFailure> failure) {
  Exited exited{.rank = rank,
                .code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0,
                .signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0};
  if (failure) exited.spawn_error = explain_spawn_failure(command_, *failure);
  if (wait_status != 0)
    exited.symptom = read_last_words(rank, exited.signal == 0 || exited.signal == SIGABRT, output_, *clients_);
  // The kernel may have chosen a child, such as a data loader or the program under a wrapper script.
  const bool may_be_killed = exited.signal == SIGKILL || exited.code == kExitSignalBase + SIGKILL ||
                             join(exited.symptom.lines, "").find("Killed") != std::string::npos;
  exited.out_of_memory = may_be_killed && !is_stopping() && count_memory_kills() > memory_kills_;
  clients_->flush();
  if (write_guard_) write_guard_->on_exit(rank);
  for (const auto& service : services_) service->on_exit(rank - plan_.first_rank, wait_status);
  handlers_.report(std::move(exited));
}

void Node::on_processes_gone(const std::vector<std::string>& stuck) {
  is_stuck_ = !stuck.empty();
  if (is_stuck_) {
    handlers_.report(Warning{format("SIGKILL did not end {} on {}; a GPU driver or a file system may be stuck there",
                                    join_briefly(stuck), self_.name)});
  }
  stage_ = Stage::kProcessesGone;
  tidy_limit_.start(std::max(timeouts_.grace, kLeastTimeToTidy));
  output_.drain();
  if (write_guard_) write_guard_->finish([this] { tidy_when_idle(); });
  tidy_when_idle();
}

void Node::tidy_when_idle() {
  if (stage_ != Stage::kProcessesGone || making_files_ || (write_guard_ && write_guard_->is_busy())) return;
  if (!file_operations_) return on_tidied();
  if (!file_operations_->is_idle()) return;
  stage_ = Stage::kTidying;
  run_in_background([this, claim = file_operations_->close()]() mutable {
    claim.reset();
    scratch_.remove();
    return [this] { on_tidied(); };
  });
}

void Node::on_tidied() {
  stage_ = Stage::kTidied;
  tidy_limit_.stop();
  handlers_.on_progress();
}

}  // namespace dlrun
