#include "nccl/initialisation.hpp"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <memory>

#include "base/format.hpp"
#include "client/alarm.hpp"
#include "output/threads.hpp"

namespace dlrun::nccl {
namespace {

using client::as_failure;
using client::Failure;

// Whichever of the two threads first moves it from kRunning decides who owns the communicator.
enum class Stage { kRunning, kFinished, kAbandoned };

struct Shared {
  explicit Shared(Initialisation initialisation) : work(std::move(initialisation)) {}

  Initialisation work;
  client::Alarm alarm;
  std::atomic<Stage> stage = Stage::kRunning;
  void* comm = nullptr;
  bool is_non_blocking = false;
  Result<> result = Done{};
};

Result<> make_ready(Shared& shared) {
  auto& [library, device, ranks, rank, ids, config] = shared.work;
  if (const auto selected = library.select_device(device); !selected) return selected.error();
  auto in_progress = library.begin_init(shared.comm, ranks, rank, ids, config);
  // A call that failed has left nothing to abort.
  if (!in_progress) shared.comm = nullptr;
  while (in_progress && *in_progress && shared.stage == Stage::kRunning) {
    shared.is_non_blocking = true;
    poll(nullptr, 0, 1);
    in_progress = library.is_in_progress(shared.comm);
  }
  if (!in_progress) return in_progress.error();
  return Done{};
}

// Returns whether it has handed over a non-blocking communicator.
bool run(Shared& shared) {
  shared.result = make_ready(shared);
  Stage expected = Stage::kRunning;
  const bool is_wanted = shared.stage.compare_exchange_strong(expected, Stage::kFinished);
  shared.alarm.ring_after(0);
  if (is_wanted && shared.result) return shared.is_non_blocking;
  if (shared.comm) shared.work.library.abort(shared.comm);
  return false;
}

}  // namespace

client::Outcome<void*> initialise(Initialisation initialisation, client::Timeout timeout) {
  const auto shared = std::make_shared<Shared>(std::move(initialisation));
  if (timeout) shared->alarm.ring_after(*timeout);
  std::thread thread = start_quiet_thread([own = shared]() mutable {
    const bool must_stay = run(*own);
    own.reset();
    // In some releases of NCCL, a non-blocking communicator points into the storage of the thread that made it.
    if (must_stay) {
      while (true) pause();
    }
  });
  if (!thread.joinable()) return Failure{DLRUN_ERROR_OTHER, "cannot start a thread for NCCL's initialisation"};
  thread.detach();

  const bool is_interrupted = !shared->alarm.wait();
  Stage expected = Stage::kRunning;
  if (!shared->stage.compare_exchange_strong(expected, Stage::kAbandoned)) {
    if (!shared->result) return as_failure(DLRUN_ERROR_FAILED, shared->result.error());
    return shared->comm;
  }
  if (is_interrupted) return client::interrupted();
  return as_failure(DLRUN_ERROR_TIMEOUT,
                    {format("every rank arrived, but NCCL's own initialisation did not end within {}",
                            describe_duration(timeout.value_or(0))),
                     "has another rank failed, or can the nodes not reach each other on the interface that NCCL chose? "
                     "NCCL_DEBUG=INFO shows it, and NCCL_SOCKET_IFNAME sets it"});
}

}  // namespace dlrun::nccl
