#pragma once

#include <dlrun/nccl_bootstrap.h>

#include <string>
#include <string_view>

#include "base/result.hpp"
#include "client/job.hpp"

namespace dlrun::nccl {

// The worker's CUDA runtime and NCCL, with their status codes turned into messages.
class Library {
 public:
  static Result<Library> from_table(const dlrun_nccl_functions& table);

  bool has_scalable_init() const { return table_.init_rank_scalable != nullptr; }

  // Makes `device` the calling thread's, and returns it. A negative one keeps the thread's current device.
  Result<int> select_device(int device) const;
  Result<std::string> device_uuid(int device) const;  // "GPU-...", as nvidia-smi writes it.
  Result<std::string> version() const;                // "2.28.9".
  Result<std::string> make_id() const;

  // `ids` are one or more, end to end, and `config` is empty for none. If it returns true, the communicator is a
  // non-blocking one, and is not ready yet.
  Result<bool> begin_init(void*& comm, int ranks, int rank, std::string& ids, std::string& config) const;
  Result<bool> is_in_progress(void* comm) const;
  void abort(void* comm) const { table_.abort_comm(comm); }

 private:
  Library() = default;

  Error cuda_error(std::string_view call, int error) const;
  Error nccl_error(std::string_view call, int result) const;
  Result<bool> progress(std::string_view call, int result) const;

  dlrun_nccl_functions table_{};
};

struct Initialisation {
  Library library;
  int device = 0;
  int ranks = 1;
  int rank = 0;
  std::string ids;
  std::string config;
};

// Runs NCCL's own initialisation, and returns the ready communicator.
//
// NCCL has no time limit, and a blocking initialisation cannot be cancelled. A non-blocking one can, but would make
// every later call on the communicator non-blocking too. So it runs on a thread that can be left behind: that thread
// owns all that NCCL was given, and aborts the communicator should one still come.
client::CallResult<void*> initialise(Initialisation initialisation, client::Timeout timeout);

}  // namespace dlrun::nccl
