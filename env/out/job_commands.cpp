#include "out/job_commands.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/signals.hpp"
#include "out/child.hpp"
#include "out/printing.hpp"
#include "output/files.hpp"

namespace dlrun::out {
namespace {

using client::Handle;
using client::Job;

constexpr int kExitTimeout = 124;

Result<int> as_status(const client::CallResult<>& outcome) {
  if (!outcome) return as_error(outcome.error());
  return 0;
}

// An error must not pass for the end of input, or half a file would be published.
Result<> read_input(const std::function<Result<>(std::string_view)>& consume) {
  std::array<char, 65536> chunk;
  while (const ssize_t count = TEMP_FAILURE_RETRY(read(STDIN_FILENO, chunk.data(), chunk.size()))) {
    if (count > 0) {
      if (auto consumed = consume({chunk.data(), static_cast<std::size_t>(count)}); !consumed) return consumed;
    } else if (errno == EAGAIN) {
      pollfd readable{STDIN_FILENO, POLLIN, 0};
      poll(&readable, 1, -1);
    } else {
      return Error{"cannot read stdin: " + error_text(errno)};
    }
  }
  return Done{};
}

Result<> copy_input(const std::string& path, const std::string& name) {
  const auto check = [&](int problem) -> Result<> {
    if (problem != 0) return Error{format("cannot write {}: {}", quote(name), error_text(problem))};
    return Done{};
  };
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) return check(errno);
  if (auto copied = read_input([&](auto chunk) { return check(write_all(file.get(), chunk)); }); !copied) return copied;
  return check(sync_descriptor(file.get()));  // NFS reports a full disk only now.
}

Ending run(Job& job, const Arguments& arguments, Environment variables) {
  return run_command({arguments.command, std::move(variables), arguments.share, [&job] {
                        const auto stopping = job.stop_requested();
                        return stopping && *stopping;
                      }});
}

// After a command that failed. It has had its own say on stderr.
Result<int> give_up(Handle& work, const Ending& ending) {
  work.abort(ending.account, ending.status);
  if (ending.output.size() <= kMaxPayloadSize) write_all(STDOUT_FILENO, ending.output);
  if (ending.signal != 0) succumb_to(ending.signal);
  if (!ending.complaint.empty()) return Error{ending.complaint, "", ending.status};
  return ending.status;
}

}  // namespace

Error as_error(const client::Failure& failure) {
  if (failure.status == DLRUN_ERROR_FAILED) return {failure.message, "", failure.exit_status};
  return {failure.message, "", failure.status == DLRUN_ERROR_TIMEOUT ? kExitTimeout : kExitOwnFailure};
}

Result<int> publish(Job& job, const Arguments& arguments) {
  const std::string& name = arguments.operands[0];
  const auto is_writer = job.is_writer_of(name);
  if (!is_writer) return as_error(is_writer.error());
  if (arguments.writer && !*is_writer) {
    if (!arguments.command.empty()) return 0;
    const auto drained = read_input([](auto) { return Done{}; });  // Or the pipe's writer would die of SIGPIPE.
    return drained ? Result<int>(0) : drained.error();
  }

  auto publication = job.publish(name);
  if (!publication) return as_error(publication.error());
  if (arguments.command.empty()) {
    if (const auto copied = copy_input(publication->path(), name); !copied) return copied.error();
  } else {
    const Ending ending = run(job, arguments, {{"DLRUN_PUBLISH_PATH", publication->path()}});
    if (ending.status != 0) return give_up(*publication, ending);
  }
  return as_status(publication->commit());
}

Result<int> remove(Job& job, const Arguments& arguments) {
  for (const auto& name : arguments.operands) {  // With one bad name, nothing goes.
    if (const auto checked = job.is_writer_of(name); !checked) return as_error(checked.error());
  }
  for (const auto& name : arguments.operands) {
    if (const auto removed = job.remove(name); !removed) return as_error(removed.error());
  }
  return 0;
}

Result<int> once(Job& job, const Arguments& arguments) {
  auto outcome = job.once({arguments.operands[0], arguments.per_node, arguments.key, arguments.timeout});
  if (!outcome) return as_error(outcome.error());
  if (!outcome->handle) return arguments.share ? print(outcome->result) : 0;

  const Ending ending = run(job, arguments, {});
  if (ending.status != 0) return give_up(*outcome->handle, ending);
  if (const auto checked = client::check_payload(ending.output); !checked) {
    outcome->handle->abort("its output is too large to share", kExitOwnFailure);
    return as_error(checked.error());
  }
  if (const auto committed = outcome->handle->commit(ending.output); !committed) return as_error(committed.error());
  return print(ending.output);
}

Result<int> checkpoint(Job& job, const Arguments& arguments) {
  const auto step = parse_natural(arguments.operands[0]);
  if (!step) return Error{format("a step is a whole number, 0 or more, not {}", quote(arguments.operands[0]))};
  auto save = job.checkpoint(*step, arguments.timeout);
  if (!save) return as_error(save.error());
  for (const auto& [name, value] : arguments.metrics) {
    if (const auto set = save->set_metric(name, value); !set) return as_error(set.error());
  }
  const Ending ending = run(job, arguments, {{"DLRUN_CHECKPOINT_DIR", save->path()}});
  if (ending.status != 0) return give_up(*save, ending);
  return as_status(save->commit({}, arguments.timeout));
}

void forfeit_checkpoint(const Arguments& arguments) {
  const auto step = arguments.operands.empty() ? std::nullopt : parse_natural(arguments.operands[0]);
  const auto job = Job::current();
  if (step && job) (*job)->forfeit_checkpoint(*step, arguments.timeout, arguments.bad_value->message);
}

Result<int> barrier(Job& job, const Arguments& arguments) {
  return as_status(job.barrier(arguments.operands[0], arguments.timeout));
}

Result<int> broadcast(Job& job, const Arguments& arguments) {
  const int root = arguments.root.value_or(job.identity().writer_rank);
  std::string data;
  if (root == job.identity().rank) {
    const auto input = read_input([&](auto chunk) -> Result<> {
      const auto checked = client::check_payload(data.append(chunk));
      return checked ? Result<>(Done{}) : as_error(checked.error());
    });
    if (!input) return input.error();
  }
  const auto received = job.broadcast(arguments.operands[0], root, data, arguments.timeout);
  if (!received) return as_error(received.error());
  return print(*received);
}

Result<int> heartbeat(Job& job, const Arguments&) { return as_status(job.heartbeat()); }

Result<int> stop_requested(Job& job, const Arguments&) {
  const auto stopping = job.stop_requested();
  if (!stopping) return as_error(stopping.error());
  return *stopping ? 0 : 1;
}

Result<int> rank_dir(Job& job, const Arguments&) {
  const auto path = job.directories().rank_dir();
  if (!path) return as_error(path.error());
  if (!*path) return Error{"the job has no output directory", "give dlrun --output-dir"};
  return print(format("{}\n", *path));
}

}  // namespace dlrun::out
