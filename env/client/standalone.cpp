#include "client/standalone.hpp"

#include <deque>
#include <exception>

#include "coordinator/coordinator.hpp"
#include "os/spawn.hpp"
#include "output/perform.hpp"

namespace dlrun::client {
namespace {

// Where a connection's reply arrives, perhaps from another thread.
struct Inbox {
  std::optional<Fields> reply;
  const Wakeup* waiter = nullptr;
};

// What a process's connections share. lock_process guards it, so a forked child finds it whole.
struct LocalJob {
  explicit LocalJob(const Identity& identity)
      : spec{.id = identity.job_id, .output = {*identity.output_dir}},
        plan{.nodes = {{.host = identity.host, .workers = 1}}, .world_size = 1} {
    coordinator.context().is_standalone = true;
  }

  JobSpec spec;
  Plan plan;
  Coordinator coordinator{spec, plan, 0};
  std::map<std::int64_t, Inbox> inboxes;  // By client.
  std::int64_t last_client = 0;
  unsigned depth = fork_depth();

  // The open saves share the lease. It can take seconds to get, and so has a lock of its own.
  std::mutex lease_mutex;
  std::weak_ptr<Lease> lease;
};

// Never freed, since threads may outlast exit's destructors.
LocalJob& local_job(const Identity& identity) {
  static constinit LocalJob* job = nullptr;
  const auto lock = lock_process();
  if (job == nullptr || job->depth != fork_depth()) {
    auto own = std::make_unique<LocalJob>(identity);
    if (job != nullptr) own->coordinator.inherit_finished_onces(job->coordinator);
    job = own.release();
  }
  return *job;
}

class StandaloneConnection final : public Connection {
 public:
  explicit StandaloneConnection(const Identity& identity)
      : job_(local_job(identity)),
        access_{.root = *identity.output_dir,
                .self = {identity.job_id, identity.host},
                .on_wait = warn,
                .is_standalone = true} {
    const auto lock = lock_process();
    client_ = ++job_.last_client;
    job_.inboxes.try_emplace(client_);
  }

  ~StandaloneConnection() override {
    if (is_inherited()) return;
    try {
      send({});
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next job clears away what is left.
    }
    release_lease();
    const auto lock = lock_process();
    job_.inboxes.erase(client_);
  }

 private:
  CallResult<Fields> exchange(const Fields& request, OnSignal /*on_signal*/) override {
    if (request[0] == "heartbeat" || request[0] == "status") return Fields{"ok", "0"};
    const bool begins_save = request[0] == "checkpoint";
    if (const auto taken = begins_save ? take_lease() : Done{}; !taken)
      return as_failure(DLRUN_ERROR_IO, taken.error());
    send(request);
    auto reply = receive();
    if (!begins_save || !reply || reply->front() != "ok") release_lease();
    return reply;
  }

  Result<> take_lease() {
    const std::lock_guard lock(job_.lease_mutex);
    access_.lease = job_.lease.lock();
    if (access_.lease) return Done{};
    run([&] { job_.coordinator.open(); });  // Others may have saved while the lease was free.
    const Result<>& opened = *job_.coordinator.opened();
    if (!opened) access_.lease.reset();
    job_.lease = access_.lease;
    return opened;
  }

  void release_lease() {
    if (!access_.lease) return;
    const std::lock_guard lock(job_.lease_mutex);
    access_.lease.reset();
  }

  // No fields mean that the connection has closed.
  void send(const Fields& request) {
    Calls calls;
    calls.calls.push_back({client_, 0, request});
    run([&] { job_.coordinator.on_calls(0, calls); });
  }

  // It has to wait only for a `once` that another thread runs.
  CallResult<Fields> receive() {
    while (true) {
      auto lock = lock_process();
      Inbox& inbox = job_.inboxes.at(client_);
      if (inbox.reply) return *std::exchange(inbox.reply, {});
      const Wakeup wakeup;
      if (const auto deadline = context().deadline())
        wakeup.wake_after(std::max<Milliseconds>(*deadline - monotonic_now(), 0));
      inbox.waiter = &wakeup;
      lock.unlock();
      const bool was_woken = wakeup.wait();
      lock.lock();
      inbox.waiter = nullptr;
      if (!was_woken && !inbox.reply) return interrupted();
      lock.unlock();
      run([&] { context().ring_alarms(); });
    }
  }

  // Gives the coordinator an event, and does the file operations that follow from it without holding the lock.
  void run(const std::function<void()>& event) {
    std::deque<FileOperation> operations;
    for (step(event, operations); !operations.empty(); operations.pop_front()) {
      FileOperationDone done{operations.front().round};
      try {
        done = perform(std::move(operations.front()), access_);
      } catch (const std::exception& exception) {
        done.error = Error{exception.what()};
      }
      step([&] { context().on_file_operation_done(0, std::move(done)); }, operations);
    }
  }

  void step(const std::function<void()>& event, std::deque<FileOperation>& operations) {
    auto lock = lock_process();
    context().set_time(monotonic_now());
    event();
    for (auto& envelope : context().take_envelopes()) {
      if (auto* operation = std::get_if<FileOperation>(&envelope.message)) {
        operations.push_back(std::move(*operation));
        continue;
      }
      const Reply& reply = std::get<Reply>(envelope.message);
      for (const std::int64_t client : reply.clients) {
        const auto inbox = job_.inboxes.find(client);
        if (inbox == job_.inboxes.end()) continue;
        inbox->second.reply = reply.fields;
        if (inbox->second.waiter != nullptr) inbox->second.waiter->wake_after(0);
      }
    }
    const auto notices = context().take_notices();
    lock.unlock();
    for (const auto& notice : notices) warn(notice.text);
  }

  CoordinatorContext& context() { return job_.coordinator.context(); }

  LocalJob& job_;
  OutputAccess access_;
  std::int64_t client_ = 0;
};

}  // namespace

std::unique_ptr<Connection> connect_standalone(const Identity& identity) {
  return std::make_unique<StandaloneConnection>(identity);
}

}  // namespace dlrun::client
