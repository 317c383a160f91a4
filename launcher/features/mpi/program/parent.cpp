#include "features/mpi/program/parent.hpp"

#include <pmix.h>
#include <unistd.h>

#include <array>
#include <mutex>

#include "base/format.hpp"
#include "features/mpi/program/libpmix.hpp"

namespace dlrun {

Parent::Parent() : socket_(duplicate(STDOUT_FILENO)) { dup2(STDERR_FILENO, STDOUT_FILENO); }

void Parent::send(const Fields& fields) const {
  static std::mutex whole_frames;
  const std::lock_guard lock(whole_frames);
  write_all(socket_.get(), encode_fields(fields));
}

std::optional<Fields> Parent::receive() {
  static std::array<char, 65536> buffer;
  while (true) {
    auto frame = take_fields(incoming_);
    if (!frame) fail(frame.error().message);
    if (*frame) return std::move(*frame);
    const std::size_t count = read_some(socket_.get(), buffer.data(), buffer.size()).value_or(0);
    if (count == 0) return std::nullopt;
    incoming_.append(buffer.data(), count);
  }
}

void Parent::fail(const std::string& reason) const {
  send({"failed", reason});
  _exit(kExitOwnFailure);
}

void Parent::check(int status, const char* call) const {
  if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED) return;
  fail(format("{} failed with {}", call, DLRUN_PMIX(PMIx_Error_string)(status)));
}

}  // namespace dlrun
