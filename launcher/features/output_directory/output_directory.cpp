// Does the head's file operations in the output directory, each on a thread of its own, so that a stalled file system
// stalls nothing else. One node of the job also keeps the directory's lease.

#include <atomic>

#include "checkpoints/names.hpp"
#include "os/background.hpp"
#include "output/lease.hpp"
#include "output/perform.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

// Only these are worth waiting for when the attempt ends.
bool changes_files(const FileTask& work) {
  return !std::holds_alternative<AwaitFiles>(work) && !std::holds_alternative<HashFiles>(work) &&
         !std::holds_alternative<Look>(work) && !std::holds_alternative<FlushAll>(work) &&
         !std::holds_alternative<RecallProgress>(work);
}

bool is_erasure(const FileTask& work) {
  const auto* change = std::get_if<OnCheckpoints>(&work);
  return change != nullptr && change->action == OnCheckpoints::Action::kErase;
}

class OutputDirectory : public Feature {
 public:
  explicit OutputDirectory(NodeContext& context) : context_(context) {}

  // Giving the lease up may block. An operation that is still under way keeps it until it ends.
  ~OutputDirectory() override {
    if (lease_) run_detached([lease = std::move(lease_)] {});
  }

  void run(FileOperation operation) {
    if (is_closed_) {
      return context_.report(
          FileOperationDone{.round = operation.round, .error = Error{"the job is ending"}, .declined = true});
    }
    const int changes = changes_files(operation.work) ? 1 : 0;
    const int erases = is_erasure(operation.work) ? 1 : 0;
    changes_under_way_ += changes;
    *erasures_ += erases;
    auto work = [access = make_access(), task = std::move(operation), erasures = erasures_, erases]() mutable {
      const bool takes_lease = std::holds_alternative<TakeLease>(task.work);
      FileOperationDone done = perform(std::move(task), access);
      *erasures -= erases;
      if (!takes_lease) access.lease.reset();
      return std::pair(std::move(done), std::move(access.lease));
    };
    background_.run(std::move(work), [this, changes](auto result) {
      if (result.second) lease_ = std::move(result.second);
      changes_under_way_ -= changes;
      context_.report(std::move(result.first));
      close_when_idle();
    });
  }

  void release(const Hold& hold) override {
    hold_ = hold;
    close_when_idle();
  }

  void on_leave() override { lease_.reset(); }

 private:
  OutputAccess make_access() const {
    const auto say = [&agent = context_.agent, post = loop_mailbox()](const std::string& text) {
      post([&agent, text] { agent.report(Warning{text}); });
    };
    const JobSpec& job = context_.job;
    return {job.output.directory,
            Owner{attempt_name(job.id, context_.world.attempt), context_.host, context_.index},
            job.output.slurm_run,
            say,
            [erasures = erasures_] { return *erasures > 0; },
            lease_};
  }

  void close_when_idle() {
    if (!hold_ || changes_under_way_ > 0) return;
    is_closed_ = true;
    const Hold hold = std::move(hold_);
    if (!lease_) return;
    auto give_up = [lease = std::move(lease_)]() mutable {
      lease.reset();
      return Done{};
    };
    background_.run(std::move(give_up), [hold](Done) {});
  }

  NodeContext& context_;
  std::shared_ptr<Lease> lease_;
  std::shared_ptr<std::atomic<int>> erasures_ = std::make_shared<std::atomic<int>>();  // Under way.
  int changes_under_way_ = 0;
  bool is_closed_ = false;
  Hold hold_;
  BackgroundTasks background_;
};

}  // namespace

std::unique_ptr<Feature> make_output_directory(NodeContext& context) {
  return std::make_unique<OutputDirectory>(context);
}

void obey(NodeContext& context, FileOperation order) { context.find<OutputDirectory>()->run(std::move(order)); }

}  // namespace dlrun
