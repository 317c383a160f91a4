#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"
#include "checkpoints/records.hpp"
#include "client/connection.hpp"
#include "client/identity.hpp"

namespace dlrun::client {

using Timeout = std::optional<Milliseconds>;

CallResult<> check_payload(std::string_view data);
CallResult<> check_metric_name(std::string_view name);

// An open publication, `once` or checkpoint, which lasts as long as its connection. Dropping it aborts it, except in a
// forked child, which must leave it to its parent.
class Handle {
 public:
  enum class Kind { kPublication, kOnce, kCheckpoint };

  Handle(Kind kind, ConnectionPool& pool, std::unique_ptr<Connection> connection, std::string path)
      : kind_(kind), pool_(pool), connection_(std::move(connection)), path_(std::move(path)) {}
  Handle(Handle&&) noexcept = default;
  ~Handle() { abort({}); }

  const std::string& path() const { return path_; }  // Where to write.
  CallResult<> set_metric(std::string_view name, double value);

  // `result` is for a `once`, and `timeout` for a checkpoint.
  CallResult<> commit(std::string_view result = {}, Timeout timeout = {});
  void abort(std::string_view reason, int exit_status = 1) noexcept;

 private:
  CallResult<> finish(const Fields& request);

  Kind kind_;
  ConnectionPool& pool_;
  std::unique_ptr<Connection> connection_;  // Null once it is over.
  std::string path_;
  std::vector<Metric> metrics_;
};

struct OnceRequest {
  std::string name;
  bool per_node = false;
  std::string key;  // Empty for none.
  Timeout timeout;
};

struct OnceReply {
  std::optional<Handle> handle;  // Only for the caller that is to run it.
  std::string result;            // For the others.
};

// The client, as libdlrun and dlrun-out use it. It checks the arguments, and makes each call a request.
class Job {
 public:
  // The process's one job, which is never destroyed.
  static CallResult<Job*> current();

  const Identity& identity() const { return identity_; }
  Directories& directories() { return directories_; }

  CallResult<> heartbeat();
  CallResult<bool> stop_requested();

  // Whether this rank writes `name` when all ask to. A bad name fails on every rank alike.
  CallResult<bool> is_writer_of(const std::string& name) const;
  CallResult<> write(const std::string& name, std::string_view content);
  CallResult<Handle> publish(const std::string& name);
  CallResult<> remove(const std::string& name);
  CallResult<OnceReply> once(const OnceRequest& request);

  CallResult<> barrier(const std::string& name, Timeout timeout);
  CallResult<std::string> broadcast(const std::string& name, int root, std::string_view data, Timeout timeout);
  // Rank 0 gets every rank's data, in order, and the others get nothing.
  CallResult<Fields> gather(const std::string& name, std::string data, Timeout timeout);
  CallResult<Handle> checkpoint(std::int64_t step, Timeout timeout);

  // For a checkpoint call that is refused for its other arguments. The other ranks count the call, and would otherwise
  // take this rank's next save of the step for this one.
  void forfeit_checkpoint(std::int64_t step, Timeout timeout, std::string_view reason);

 private:
  struct Response {
    std::unique_ptr<Connection> connection;
    Fields fields;
  };

  explicit Job(Identity identity) : identity_(std::move(identity)) {}

  CallResult<Response> ask(const Fields& request, std::size_t expected, OnSignal on_signal = OnSignal::kGiveUp);
  CallResult<Fields> call(const Fields& request, std::size_t expected, OnSignal on_signal = OnSignal::kGiveUp);
  CallResult<Handle> begin(Handle::Kind kind, const Fields& request);
  CallResult<std::string> name_in_output(const std::string& name) const;

  const Identity identity_;
  Directories directories_{identity_};
  ConnectionPool pool_{identity_};
};

}  // namespace dlrun::client
