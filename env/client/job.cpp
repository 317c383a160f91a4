#include "client/job.hpp"

#include <fcntl.h>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "output/files.hpp"

namespace dlrun::client {
namespace {

Failure misuse(std::string message) { return {DLRUN_ERROR_USAGE, std::move(message)}; }

Failure unnamed(std::string_view call) { return misuse(format("{} needs a name", call)); }

// A data loader's child has its parent's rank, and would be counted in its place.
Failure forked(std::string_view call) {
  return misuse(format("{} is for the rank's own process, and this is a forked child of it", call));
}

Outcome<Handle> as_handle(Outcome<std::unique_ptr<Work>> work) {
  if (!work) return work.error();
  return Handle(std::move(*work));
}

}  // namespace

Job::Job(Identity identity)
    : identity_(std::move(identity)),
      backend_(identity_.socket ? make_agent_backend(identity_) : make_solo_backend(identity_)) {}

Outcome<Job*> Job::current() {
  static constinit Job* job = nullptr;
  const auto lock = lock_process();
  if (!job) {
    auto identity = read_identity(current_environment());
    if (!identity) return identity.error();
    job = new Job(std::move(*identity));
  }
  return job;
}

Outcome<std::string> Job::name_in_output(const std::string& name) const {
  if (!identity_.output_dir) {
    return misuse(
        format("{} has no place: the job has no output directory\nhint: give dlrun --output-dir", quote(name)));
  }
  auto normal = normalise_name(*identity_.output_dir, name);
  if (!normal) return as_failure(DLRUN_ERROR_USAGE, normal.error());
  return std::move(*normal);
}

Outcome<bool> Job::is_writer_of(const std::string& name) const {
  if (const auto normal = name_in_output(name); !normal) return normal.error();
  return identity_.output_per_node ? identity_.is_node_leader : identity_.is_writer();
}

Outcome<> Job::write(const std::string& name, std::string_view content) {
  const auto writes = is_writer_of(name);
  if (!writes) return writes.error();
  if (!*writes) return Done{};
  auto publication = publish(name);
  if (!publication) return publication.error();
  if (const int problem = write_file(publication->path(), O_CREAT | O_EXCL, content, Durable::kNo)) {
    return Failure{DLRUN_ERROR_IO, format("cannot write {}: {}", quote(name), error_text(problem))};
  }
  return publication->commit();
}

Outcome<Handle> Job::publish(const std::string& name) {
  const auto normal = name_in_output(name);
  if (!normal) return normal.error();
  return as_handle(backend_->publish(*normal));
}

Outcome<> Job::remove(const std::string& name) {
  const auto normal = name_in_output(name);
  if (!normal) return normal.error();
  return backend_->remove(*normal);
}

Outcome<OnceOutcome> Job::once(const OnceRequest& request) {
  if (request.name.empty()) return unnamed("once");
  auto turn = backend_->once(request);
  if (!turn) return turn.error();
  if (turn->work) return OnceOutcome{Handle(std::move(turn->work))};
  return OnceOutcome{.result = std::move(turn->result)};
}

Outcome<> Job::barrier(const std::string& name, Timeout timeout) {
  if (fork_depth() > 0) return forked("barrier");
  if (name.empty()) return unnamed("barrier");
  return backend_->barrier(name, timeout);
}

Outcome<std::string> Job::broadcast(const std::string& name, int root, std::string_view data, Timeout timeout) {
  if (fork_depth() > 0) return forked("broadcast");
  if (name.empty()) return unnamed("broadcast");
  if (root < 0 || root >= identity_.world_size) {
    return misuse(format("the root of broadcast {} is {}, but the job has {}", quote(name), root,
                         count_of(identity_.world_size, "rank")));
  }
  if (root != identity_.rank) data = {};
  if (const auto checked = check_payload(data); !checked) return checked.error();
  return backend_->broadcast(name, root, data, timeout);
}

Outcome<Fields> Job::gather(const std::string& name, std::string data, Timeout timeout) {
  if (fork_depth() > 0) return forked("gather");
  return backend_->gather(name, 0, std::move(data), timeout);
}

Outcome<Handle> Job::checkpoint(std::int64_t step, Timeout timeout) {
  if (fork_depth() > 0) return forked("checkpoint");
  if (step < 0) return misuse(format("a checkpoint's step is 0 or more, not {}", step));
  return as_handle(backend_->checkpoint(step, timeout));
}

void Job::forfeit_checkpoint(std::int64_t step, Timeout timeout, std::string_view reason) {
  if (identity_.world_size == 1) return;
  if (auto save = checkpoint(step, timeout)) save->abort(reason);
}

}  // namespace dlrun::client
