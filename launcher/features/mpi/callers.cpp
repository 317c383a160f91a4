#include "features/mpi/callers.hpp"

#include "admission/owners.hpp"
#include "base/format.hpp"

namespace dlrun {

CallerVerdict judge_caller(int socket) {
  static store::Owners owners;
  sockaddr_storage storage{};
  auto& caller = reinterpret_cast<sockaddr&>(storage);
  socklen_t size = sizeof storage;
  if (getpeername(socket, &caller, &size) != 0) return {};
  const store::Owner owner = owners.find(store::endpoints_of(socket, caller));
  using Kind = store::Owner::Kind;
  if (owner.kind == Kind::kCannotTell)
    return {true, "this kernel does not say who owns a socket, so other users of a node could join the job's MPI"};
  if (owner.kind == Kind::kOtherUser)
    return {false, format("refused a connection to the job's MPI server from user {}", owner.user)};
  return {owner.kind == Kind::kThisUser, ""};
}

}  // namespace dlrun
