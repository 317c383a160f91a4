#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "client/backend.hpp"
#include "client/handle.hpp"
#include "client/places.hpp"

namespace dlrun::client {

struct OnceOutcome {
  std::optional<Handle> turn;  // Only for the caller that is to run it.
  std::string result;          // For the others.
};

// The client, as libdlrun and dlrun-out use it. It holds the rules that are the same in a job and in a world of one.
class Job {
 public:
  // The process's one job, which is never destroyed.
  static Outcome<Job*> current();

  const Identity& identity() const { return identity_; }
  Places& places() { return places_; }

  Outcome<> heartbeat() { return backend_->heartbeat(); }
  Outcome<bool> stop_requested() { return backend_->stop_requested(); }

  // Whether this rank writes `name` when all ask to. A bad name fails on every rank alike.
  Outcome<bool> is_writer_of(const std::string& name) const;
  Outcome<> write(const std::string& name, std::string_view content);
  Outcome<Handle> publish(const std::string& name);
  Outcome<> remove(const std::string& name);
  Outcome<OnceOutcome> once(const OnceRequest& request);

  Outcome<> barrier(const std::string& name, Timeout timeout);
  Outcome<std::string> broadcast(const std::string& name, int root, std::string_view data, Timeout timeout);
  // Rank 0 gets every rank's data, in order, and the others get nothing.
  Outcome<Fields> gather(const std::string& name, std::string data, Timeout timeout);
  Outcome<Handle> checkpoint(std::int64_t step, Timeout timeout);

  // For a checkpoint call that is refused for its other arguments. The other ranks count the call, and would otherwise
  // take this rank's next save of the step for this one.
  void forfeit_checkpoint(std::int64_t step, Timeout timeout, std::string_view reason);

 private:
  explicit Job(Identity identity);

  Outcome<std::string> name_in_output(const std::string& name) const;

  const Identity identity_;
  Places places_{identity_};
  std::unique_ptr<Backend> backend_;
};

}  // namespace dlrun::client
