// One rank's part in a real all-reduce. The ABIs of CUDA's driver and of NCCL are spelled out, as in src/devices.

#include <algorithm>
#include <array>
#include <climits>

#include "base/format.hpp"
#include "base/text.hpp"
#include "check/node_tests.hpp"
#include "devices/library.hpp"

namespace dlrun {
namespace {

using Handle = void*;
using DevicePointer = unsigned long long;
struct UniqueId {
  std::array<char, 128> bytes;
};
constexpr int kUnsigned32 = 3;
constexpr int kSum = 0;
constexpr std::size_t kCount = 1 << 22;  // Enough for NCCL to use all its channels.

class Rank {
 public:
  Rank()
      : variables_(current_environment()),
        cuda_("libcuda.so.1"),
        nccl_(lookup(variables_, kNcclLibraryVariable).value_or("").c_str()) {}

  std::optional<Error> run(const std::string& given_id, const std::function<void(const std::string&)>& on_id) {
    const int rank = number("RANK");
    const int size = number("WORLD_SIZE");
    int device = 0;
    Handle context = nullptr;
    DevicePointer buffer = 0;
    cuda("cuInit", 0U);
    cuda("cuDeviceGet", &device, number("DLRUN_DEVICE"));
    cuda("cuDevicePrimaryCtxRetain", &context, device);
    cuda("cuCtxSetCurrent", context);
    cuda("cuMemAlloc_v2", &buffer, kCount * sizeof(unsigned));
    cuda("cuMemsetD32_v2", buffer, static_cast<unsigned>(rank + 1), kCount);
    cuda("cuCtxSynchronize");

    UniqueId id{};
    given_id.copy(id.bytes.data(), id.bytes.size());
    if (given_id.empty()) nccl("ncclGetUniqueId", &id);
    if (given_id.empty() && !error_) on_id({id.bytes.begin(), id.bytes.end()});
    Handle communicator = nullptr;
    nccl("ncclCommInitRank", &communicator, size, id, rank);
    nccl("ncclAllReduce", buffer, buffer, kCount, kUnsigned32, kSum, communicator, Handle());

    std::vector<unsigned> sums(kCount);
    cuda("cuCtxSynchronize");
    cuda("cuMemcpyDtoH_v2", sums.data(), buffer, kCount * sizeof(unsigned));
    const auto expected = static_cast<unsigned>(std::uint64_t{1} * size * (size + 1) / 2);
    if (error_ || std::all_of(sums.begin(), sums.end(), [&](unsigned sum) { return sum == expected; })) return error_;
    return Error{"the all-reduce gave a wrong sum", "a GPU or a link may be faulty; tell the administrator"};
  }

 private:
  int number(const char* name) const {
    return parse_in_range(lookup(variables_, name).value_or(""), 0, INT_MAX).value_or(0);
  }

  // These two do nothing after a failure.
  template <typename... Arguments>
  void cuda(const char* function, Arguments... arguments) {
    const int status = error_ ? 0 : cuda_.call(function, arguments...);
    if (status == 0) return;
    const char* text = nullptr;
    cuda_.call("cuGetErrorString", status, &text);
    const std::string reason = !cuda_            ? "libcuda.so.1 cannot be loaded"
                               : text == nullptr ? format("error {}", status)
                                                 : text;
    error_ = {format("{} failed on GPU {}: {}", function, printable(lookup(variables_, "DLRUN_GPU").value_or("")),
                     printable(reason)),
              "try nvidia-smi on the node; the GPU may be taken, or need a reset"};
  }

  template <typename... Arguments>
  void nccl(const char* function, Arguments... arguments) {
    const int status = error_ ? 0 : nccl_.call(function, arguments...);
    if (status == 0) return;
    auto* describe = nccl_.find<const char*(int)>("ncclGetErrorString");
    auto* last_error = nccl_.find<const char*(Handle)>("ncclGetLastError");
    const std::string_view detail = trim(last_error == nullptr ? "" : last_error(nullptr));
    error_ = {printable(format("{} failed: {}{}{}", function, describe == nullptr ? "an error" : describe(status),
                               detail.empty() ? "" : ": ", detail)),
              "for NCCL's own account, add -x NCCL_DEBUG=INFO -x NCCL_DEBUG_FILE=$PWD/nccl.%h.%p"};
  }

  Environment variables_;
  Library cuda_;
  Library nccl_;
  std::optional<Error> error_;
};

}  // namespace

Examined all_reduce(const std::string& id, const std::function<void(const std::string&)>& on_id) {
  auto error = Rank().run(id, on_id);
  return error ? Examined{.complaints = {{Subject::kAllReduce, std::move(*error)}}} : Examined();
}

}  // namespace dlrun
