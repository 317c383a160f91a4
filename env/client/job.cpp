#include "client/job.hpp"

#include <fcntl.h>

#include <exception>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "output/files.hpp"

namespace dlrun::client {
namespace {

constexpr std::size_t kLongestReason = 4096;

std::string as_field(Timeout timeout) { return timeout ? std::to_string(*timeout) : ""; }

}  // namespace

CallResult<> check_payload(std::string_view data) {
  if (data.size() <= kMaxPayloadSize) return Done{};
  return Failure{
      DLRUN_ERROR_USAGE,
      format("the data is larger than {} MiB\nhint: publish it as a file, and pass its name", kMaxPayloadSize >> 20U)};
}

CallResult<> check_metric_name(std::string_view name) {
  if (!name.empty() && printable(name) == name) return Done{};
  return Failure{DLRUN_ERROR_USAGE, format("a metric's name must be printable UTF-8, not {}", quote(name))};
}

CallResult<> Handle::set_metric(std::string_view name, double value) {
  if (auto checked = check_metric_name(name); !checked) return checked;
  std::erase_if(metrics_, [&](const Metric& metric) { return metric.name == name; });
  metrics_.push_back({std::string(name), value});
  return Done{};
}

CallResult<> Handle::commit(std::string_view result, Timeout timeout) {
  if (auto checked = check_payload(result); !checked) {
    abort("its result is too large");
    return checked;
  }
  Fields request{"commit"};
  if (kind_ == Kind::kOnce) request.insert(request.end(), {"bytes", std::string(result)});
  if (kind_ == Kind::kCheckpoint) {
    request.insert(request.end(), {as_field(timeout), std::to_string(metrics_.size())});
    for (const auto& [name, value] : metrics_) request.insert(request.end(), {name, format("{}", value)});
  }
  return finish(request);
}

void Handle::abort(std::string_view reason, int exit_status) noexcept {
  if (!connection_) return;
  if (reason.empty()) reason = "it was given up without a commit";
  if (exit_status < 1 || exit_status > 255) exit_status = 1;
  try {
    static_cast<void>(finish({"abort", std::string(reason.substr(0, kLongestReason)), std::to_string(exit_status)}));
  } catch (const std::exception&) {
    connection_.reset();  // Out of memory. Closing aborts too.
  }
}

CallResult<> Handle::finish(const Fields& request) {
  auto connection = std::move(connection_);
  if (connection->is_inherited()) {
    static_cast<void>(connection.release());  // Leaked on purpose: what it holds is the parent's.
    return Failure{DLRUN_ERROR_USAGE, "a forked child cannot commit what its parent began"};
  }
  const auto reply = connection->call(request, 0, OnSignal::kGiveUp);
  pool_.give_back(std::move(connection));
  return without_value(reply);
}

namespace {

Failure misuse(std::string message) { return {DLRUN_ERROR_USAGE, std::move(message)}; }

Failure unnamed(std::string_view call) { return misuse(format("{} needs a name", call)); }

// A data loader's child has its parent's rank, and would be counted in its place.
Failure forked(std::string_view call) {
  return misuse(format("{} is for the rank's own process, and this is a forked child of it", call));
}

Failure nonsense(std::string_view call) {
  return {DLRUN_ERROR_DISCONNECTED, format("the reply of dlrun's agent to `{}` makes no sense", call)};
}

}  // namespace

CallResult<Job*> Job::current() {
  static constinit Job* job = nullptr;
  const auto lock = lock_process();
  if (!job) {
    auto identity = read_identity(current_environment());
    if (!identity) return identity.error();
    job = new Job(std::move(*identity));
  }
  return job;
}

CallResult<Job::Response> Job::ask(const Fields& request, std::size_t expected, OnSignal on_signal) {
  auto connection = pool_.borrow(on_signal);
  if (!connection) return connection.error();
  auto fields = (*connection)->call(request, expected, on_signal);
  if (fields) return Response{std::move(*connection), std::move(*fields)};
  pool_.give_back(std::move(*connection));
  return fields.error();
}

CallResult<Fields> Job::call(const Fields& request, std::size_t expected, OnSignal on_signal) {
  auto response = ask(request, expected, on_signal);
  if (!response) return response.error();
  pool_.give_back(std::move(response->connection));
  return std::move(response->fields);
}

CallResult<Handle> Job::begin(Handle::Kind kind, const Fields& request) {
  auto response = ask(request, 1);
  if (!response) return response.error();
  return Handle(kind, pool_, std::move(response->connection), std::move(response->fields[0]));
}

CallResult<> Job::heartbeat() { return without_value(call({"heartbeat"}, 0, OnSignal::kCarryOn)); }

CallResult<bool> Job::stop_requested() {
  const auto reply = call({"status"}, 1, OnSignal::kCarryOn);
  if (!reply) return reply.error();
  return reply->front() == "1";
}

CallResult<std::string> Job::name_in_output(const std::string& name) const {
  if (!identity_.output_dir) {
    return misuse(
        format("{} has no place: the job has no output directory\nhint: give dlrun --output-dir", quote(name)));
  }
  auto normal = normalise_name(*identity_.output_dir, name);
  if (!normal) return as_failure(DLRUN_ERROR_USAGE, normal.error());
  return std::move(*normal);
}

CallResult<bool> Job::is_writer_of(const std::string& name) const {
  if (const auto normal = name_in_output(name); !normal) return normal.error();
  return identity_.output_per_node ? identity_.is_node_leader : identity_.is_writer();
}

CallResult<> Job::write(const std::string& name, std::string_view content) {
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

CallResult<Handle> Job::publish(const std::string& name) {
  const auto normal = name_in_output(name);
  if (!normal) return normal.error();
  return begin(Handle::Kind::kPublication, {"publish", *normal});
}

CallResult<> Job::remove(const std::string& name) {
  const auto normal = name_in_output(name);
  if (!normal) return normal.error();
  return without_value(call({"remove", *normal}, 0));
}

CallResult<OnceReply> Job::once(const OnceRequest& request) {
  if (request.name.empty()) return unnamed("once");
  auto response =
      ask({"once", request.name, as_field(request.timeout), request.per_node ? "node" : "job", request.key}, 1);
  if (!response) return response.error();
  auto& [connection, fields] = *response;
  if (fields[0] == "run") return OnceReply{Handle(Handle::Kind::kOnce, pool_, std::move(connection), "")};
  if (fields[0] != "done" || fields.size() < 3) return nonsense("once");
  pool_.give_back(std::move(connection));
  return OnceReply{.result = std::move(fields[2])};
}

CallResult<> Job::barrier(const std::string& name, Timeout timeout) {
  if (fork_depth() > 0) return forked("barrier");
  if (name.empty()) return unnamed("barrier");
  return without_value(call({"barrier", name, as_field(timeout)}, 0));
}

CallResult<std::string> Job::broadcast(const std::string& name, int root, std::string_view data, Timeout timeout) {
  if (fork_depth() > 0) return forked("broadcast");
  if (name.empty()) return unnamed("broadcast");
  if (root < 0 || root >= identity_.world_size) {
    return misuse(format("the root of broadcast {} is {}, but the job has {}", quote(name), root,
                         count_of(identity_.world_size, "rank")));
  }
  if (root != identity_.rank) data = {};
  if (const auto checked = check_payload(data); !checked) return checked.error();
  auto reply = call({"broadcast", name, as_field(timeout), std::to_string(root), "bytes", std::string(data)}, 2);
  if (!reply) return reply.error();
  return std::move((*reply)[1]);
}

CallResult<Fields> Job::gather(const std::string& name, std::string data, Timeout timeout) {
  if (fork_depth() > 0) return forked("gather");
  const auto reply = call({"gather", name, as_field(timeout), "0", std::move(data)}, 1);
  if (!reply) return reply.error();
  if (reply->front().empty()) return Fields();
  if (auto parts = decode_fields(reply->front())) return std::move(*parts);
  return nonsense("gather");
}

CallResult<Handle> Job::checkpoint(std::int64_t step, Timeout timeout) {
  if (fork_depth() > 0) return forked("checkpoint");
  if (step < 0) return misuse(format("a checkpoint's step is 0 or more, not {}", step));
  return begin(Handle::Kind::kCheckpoint, {"checkpoint", std::to_string(step), as_field(timeout)});
}

void Job::forfeit_checkpoint(std::int64_t step, Timeout timeout, std::string_view reason) {
  if (identity_.world_size == 1) return;
  if (auto save = checkpoint(step, timeout)) save->abort(reason);
}

}  // namespace dlrun::client
