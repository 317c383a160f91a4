#include "agent/file_operation_runner.hpp"

#include "os/background.hpp"
#include "os/event_loop.hpp"
#include "output/perform.hpp"

namespace dlrun {
namespace {

// Only these are worth waiting for when the job ends.
bool changes_files(const FileTask& work) {
  return !std::holds_alternative<AwaitFiles>(work) && !std::holds_alternative<HashFiles>(work) &&
         !std::holds_alternative<Look>(work) && !std::holds_alternative<FlushAll>(work) &&
         !std::holds_alternative<RecallProgress>(work);
}

bool is_erasure(const FileTask& work) {
  const auto* change = std::get_if<OnCheckpoints>(&work);
  return change != nullptr && change->action == OnCheckpoints::Action::kErase;
}

}  // namespace

FileOperationRunner::FileOperationRunner(const JobSpec& job, Owner self, Handlers handlers)
    : job_(job), self_(std::move(self)), handlers_(std::move(handlers)) {}

void FileOperationRunner::run(FileOperation file_operation) {
  if (closed_)
    return handlers_.report(
        FileOperationDone{.round = file_operation.round, .error = Error{"the job is ending"}, .declined = true});
  const int changes = changes_files(file_operation.work) ? 1 : 0;
  changes_under_way_ += changes;
  if (is_erasure(file_operation.work)) ++erasures_;
  const auto say = [this, post = loop_mailbox()](const std::string& text) {
    post([this, text] { handlers_.report(Warning{text}); });
  };
  OutputAccess access{
      job_.output.directory, self_, job_.output.slurm_run, say, [this] { return erasures_ > 0; }, lease_};
  run_in_background([this, access = std::move(access), changes, operation = std::move(file_operation)]() mutable {
    const bool erases = is_erasure(operation.work);
    const bool takes_lease = std::holds_alternative<TakeLease>(operation.work);
    const auto done = std::make_shared<FileOperationDone>(perform(std::move(operation), access));
    if (erases) --erasures_;
    if (!takes_lease) access.lease.reset();
    return [this, done, changes, lease = std::move(access.lease)]() mutable {
      if (lease) lease_ = std::move(lease);
      changes_under_way_ -= changes;
      handlers_.report(std::move(*done));
      handlers_.on_progress();
    };
  });
}

std::shared_ptr<Lease> FileOperationRunner::close() {
  closed_ = true;
  return std::move(lease_);
}

}  // namespace dlrun
