// In a job, each call is a request to the agent on this node.

#include "base/format.hpp"
#include "client/backend.hpp"
#include "client/connection.hpp"

namespace dlrun::client {
namespace {

std::string as_field(Timeout timeout) { return timeout ? std::to_string(*timeout) : ""; }

Outcome<> without_fields(const Outcome<Fields>& reply) {
  if (!reply) return reply.error();
  return Done{};
}

using CommitEncoder = Fields (*)(const Commit&);

Fields commit_publication(const Commit&) { return {"commit"}; }

Fields commit_once(const Commit& commit) { return {"commit", "bytes", std::string(commit.result)}; }

Fields commit_checkpoint(const Commit& commit) {
  Fields request{"commit", as_field(commit.timeout), std::to_string(commit.metrics.size())};
  for (const auto& [name, value] : commit.metrics) request.insert(request.end(), {name, format("{}", value)});
  return request;
}

// Work lasts as long as its connection, so it keeps one to itself.
class AgentWork final : public Work {
 public:
  AgentWork(ConnectionPool& pool, std::unique_ptr<Connection> connection, CommitEncoder encode)
      : pool_(pool), connection_(std::move(connection)), encode_(encode) {}

  Outcome<> commit(const Commit& commit) override { return finish(encode_(commit)); }

  void abort(const std::string& reason, int exit_status) override {
    // If this fails the connection closes, which aborts too.
    static_cast<void>(finish({"abort", reason, std::to_string(exit_status)}));
  }

 private:
  Outcome<> finish(const Fields& request) {
    const auto reply = connection_->call(request, 0, OnSignal::kGiveUp);
    pool_.give_back(std::move(connection_));
    return without_fields(reply);
  }

  ConnectionPool& pool_;
  std::unique_ptr<Connection> connection_;
  CommitEncoder encode_;
};

class AgentBackend final : public Backend {
 public:
  explicit AgentBackend(const Identity& identity) : pool_(identity) {}

  Outcome<> heartbeat() override { return without_fields(call({"heartbeat"}, 0, OnSignal::kCarryOn)); }

  Outcome<bool> stop_requested() override {
    const auto reply = call({"status"}, 1, OnSignal::kCarryOn);
    if (!reply) return reply.error();
    return reply->front() == "1";
  }

  Outcome<> barrier(const std::string& name, Timeout timeout) override {
    return without_fields(call({"barrier", name, as_field(timeout)}, 0));
  }

  Outcome<std::string> broadcast(const std::string& name, int root, std::string_view data, Timeout timeout) override {
    auto reply = call({"broadcast", name, as_field(timeout), std::to_string(root), "bytes", std::string(data)}, 2);
    if (!reply) return reply.error();
    return std::move((*reply)[1]);
  }

  Outcome<Fields> gather(const std::string& name, int root, std::string data, Timeout timeout) override {
    const auto reply = call({"gather", name, as_field(timeout), std::to_string(root), std::move(data)}, 1);
    if (!reply) return reply.error();
    if (reply->front().empty()) return Fields();
    if (auto parts = decode_fields(reply->front())) return std::move(*parts);
    return Failure{DLRUN_ERROR_DISCONNECTED, "the reply of dlrun's agent to `gather` makes no sense"};
  }

  Outcome<> remove(const std::string& name) override { return without_fields(call({"remove", name}, 0)); }

  Outcome<std::unique_ptr<Work>> publish(const std::string& name) override {
    return begin({"publish", name}, commit_publication);
  }

  Outcome<std::unique_ptr<Work>> checkpoint(std::int64_t step, Timeout timeout) override {
    return begin({"checkpoint", std::to_string(step), as_field(timeout)}, commit_checkpoint);
  }

  Outcome<Turn> once(const OnceRequest& request) override {
    auto reply = ask({"once", request.name, as_field(request.timeout), request.per_node ? "node" : "job", request.key},
                     1, OnSignal::kGiveUp);
    if (!reply) return reply.error();
    auto& [connection, fields] = *reply;
    if (fields[0] == "run") return Turn{std::make_unique<AgentWork>(pool_, std::move(connection), commit_once)};
    if (fields[0] != "done" || fields.size() < 3) {
      return Failure{DLRUN_ERROR_DISCONNECTED, "the reply of dlrun's agent to `once` makes no sense"};
    }
    pool_.give_back(std::move(connection));
    return Turn{.result = std::move(fields[2])};
  }

 private:
  struct Reply {
    std::unique_ptr<Connection> connection;
    Fields fields;
  };

  Outcome<Reply> ask(const Fields& request, std::size_t expected, OnSignal on_signal) {
    auto connection = pool_.borrow(on_signal);
    if (!connection) return connection.error();
    auto fields = (*connection)->call(request, expected, on_signal);
    if (fields) return Reply{std::move(*connection), std::move(*fields)};
    pool_.give_back(std::move(*connection));
    return fields.error();
  }

  Outcome<Fields> call(const Fields& request, std::size_t expected, OnSignal on_signal = OnSignal::kGiveUp) {
    auto reply = ask(request, expected, on_signal);
    if (!reply) return reply.error();
    pool_.give_back(std::move(reply->connection));
    return std::move(reply->fields);
  }

  Outcome<std::unique_ptr<Work>> begin(const Fields& request, CommitEncoder encode) {
    auto reply = ask(request, 1, OnSignal::kGiveUp);
    if (!reply) return reply.error();
    std::unique_ptr<Work> work = std::make_unique<AgentWork>(pool_, std::move(reply->connection), encode);
    work->path = std::move(reply->fields[0]);
    return work;
  }

  ConnectionPool pool_;
};

}  // namespace

std::unique_ptr<Backend> make_agent_backend(const Identity& identity) {
  return std::make_unique<AgentBackend>(identity);
}

}  // namespace dlrun::client
