#include "nccl/library.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <memory>

#include "base/format.hpp"
#include "base/text.hpp"
#include "client/process.hpp"
#include "output/threads.hpp"

namespace dlrun::nccl {
namespace {

constexpr int kInProgress = 7;  // ncclInProgress.
constexpr std::size_t kFirstTableSize = offsetof(dlrun_nccl_functions, last_error) + sizeof(void*);

std::string as_text(const char* text) { return printable(trim(text ? text : "")); }

}  // namespace

// Members that the worker's header lacks stay null, and those that this library does not know are ignored.
Result<Library> Library::from_table(const dlrun_nccl_functions& table) {
  if (table.size < kFirstTableSize) return Error{format("the table's size is {}, which is too small", table.size)};
  Library library;
  dlrun_nccl_functions& copy = library.table_;
  std::memcpy(&copy, &table, std::min(table.size, sizeof copy));
  if (copy.cuda_get_device && copy.cuda_set_device && copy.cuda_get_uuid && copy.cuda_error_string &&
      copy.get_version && copy.get_unique_id && copy.init_rank && copy.get_async_error && copy.abort_comm &&
      copy.error_string && copy.last_error) {
    return library;
  }
  return Error{"the table lacks a function; only init_rank_scalable may be NULL"};
}

Result<int> Library::select_device(int device) const {
  if (device < 0) {
    if (const int error = table_.cuda_get_device(&device)) return cuda_error("cudaGetDevice", error);
  }
  if (const int error = table_.cuda_set_device(device)) return cuda_error(format("cudaSetDevice({})", device), error);
  return device;
}

Result<std::string> Library::device_uuid(int device) const {
  std::array<unsigned char, DLRUN_NCCL_UUID_BYTES> bytes{};
  if (const int error = table_.cuda_get_uuid(device, bytes.data())) return cuda_error("cudaGetDeviceProperties", error);
  std::string text = "GPU-";
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    if (index == 4 || index == 6 || index == 8 || index == 10) text += '-';
    text += format("{:02x}", bytes[index]);
  }
  return text;
}

Result<std::string> Library::version() const {
  int code = 0;
  if (const int result = table_.get_version(&code)) return nccl_error("ncclGetVersion", result);
  return format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

Result<std::string> Library::make_id() const {
  std::string id(DLRUN_NCCL_ID_BYTES, '\0');
  if (const int result = table_.get_unique_id(id.data())) return nccl_error("ncclGetUniqueId", result);
  return id;
}

Result<bool> Library::begin_init(void*& comm, int ranks, int rank, std::string& ids, std::string& config) const {
  void* const given = config.empty() ? nullptr : config.data();
  const int count = static_cast<int>(ids.size() / DLRUN_NCCL_ID_BYTES);
  if (count == 1) return progress("ncclCommInitRank", table_.init_rank(&comm, ranks, ids.data(), rank, given));
  return progress("ncclCommInitRankScalable", table_.init_rank_scalable(&comm, ranks, rank, count, ids.data(), given));
}

Result<bool> Library::is_in_progress(void* comm) const {
  int state = 0;
  if (const int result = table_.get_async_error(comm, &state)) return nccl_error("ncclCommGetAsyncError", result);
  return progress("NCCL's initialisation", state);
}

Result<bool> Library::progress(std::string_view call, int result) const {
  if (result != 0 && result != kInProgress) return nccl_error(call, result);
  return result == kInProgress;
}

Error Library::cuda_error(std::string_view call, int error) const {
  return {format("{} failed: {}", call, as_text(table_.cuda_error_string(error))),
          "the node needs a free GPU, and a driver that is new enough for the program's CUDA; see nvidia-smi there"};
}

Error Library::nccl_error(std::string_view call, int result) const {
  std::string message = format("{} failed: {}", call, as_text(table_.error_string(result)));
  if (const std::string detail = as_text(table_.last_error()); !detail.empty()) message += ": " + detail;
  return {std::move(message), "NCCL_DEBUG=INFO makes NCCL say more"};
}

namespace {

using client::as_failure;
using client::Failure;

// Whichever of the two threads first moves it from kRunning decides who owns the communicator.
enum class Stage { kRunning, kFinished, kAbandoned };

struct Shared {
  explicit Shared(Initialisation initialisation) : work(std::move(initialisation)) {}

  Initialisation work;
  client::Wakeup wakeup;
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
  shared.wakeup.wake_after(0);
  if (is_wanted && shared.result) return shared.is_non_blocking;
  if (shared.comm) shared.work.library.abort(shared.comm);
  return false;
}

}  // namespace

client::CallResult<void*> initialise(Initialisation initialisation, client::Timeout timeout) {
  const auto shared = std::make_shared<Shared>(std::move(initialisation));
  if (timeout) shared->wakeup.wake_after(*timeout);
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

  const bool is_interrupted = !shared->wakeup.wait();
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
