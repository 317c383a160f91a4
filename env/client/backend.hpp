#pragma once

// What differs between a job and a world of one. Job has checked the arguments.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "base/time.hpp"
#include "checkpoints/records.hpp"
#include "client/failure.hpp"
#include "client/identity.hpp"

namespace dlrun::client {

using Timeout = std::optional<Milliseconds>;

// Each kind of work reads its own part.
struct Commit {
  std::string_view result;      // Of a `once`.
  std::vector<Metric> metrics;  // Of a checkpoint,
  Timeout timeout;              // and the wait for the other ranks.
};

// An open publication, `once` or checkpoint. Exactly one of commit and abort is called, once.
class Work {
 public:
  virtual ~Work() = default;

  virtual Outcome<> commit(const Commit& commit) = 0;
  virtual void abort(const std::string& reason, int exit_status) = 0;

  std::string path;  // Where to write.
};

struct OnceRequest {
  std::string name;
  bool per_node = false;
  std::string key;  // Empty for none.
  Timeout timeout;
};

struct Turn {
  std::unique_ptr<Work> work;  // Only for the caller that is to run it.
  std::string result;          // For the others.
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Outcome<> heartbeat() = 0;
  virtual Outcome<bool> stop_requested() = 0;
  virtual Outcome<> barrier(const std::string& name, Timeout timeout) = 0;
  virtual Outcome<std::string> broadcast(const std::string& name, int root, std::string_view data, Timeout timeout) = 0;
  virtual Outcome<Fields> gather(const std::string& name, int root, std::string data, Timeout timeout) = 0;
  virtual Outcome<> remove(const std::string& name) = 0;
  virtual Outcome<std::unique_ptr<Work>> publish(const std::string& name) = 0;
  virtual Outcome<Turn> once(const OnceRequest& request) = 0;
  virtual Outcome<std::unique_ptr<Work>> checkpoint(std::int64_t step, Timeout timeout) = 0;
};

// `identity` must outlive the backend.
std::unique_ptr<Backend> make_agent_backend(const Identity& identity);
std::unique_ptr<Backend> make_solo_backend(const Identity& identity);

}  // namespace dlrun::client
