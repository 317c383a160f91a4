#include "rendezvous/herald.hpp"

#include "protocol/packing.hpp"

namespace dlrun {
namespace {

// Well within the time for which a replacement waits for more nodes, before it would begin a job of its own.
constexpr Milliseconds kPause = 2 * kSecond;

// The key of the leader's Contact among a request's terms. No flag has this name.
constexpr const char* kLeaderTerm = "leader";

}  // namespace

Herald::Herald(RendezvousOptions rendezvous, int port) : rendezvous_(std::move(rendezvous)) {
  rendezvous_.self.id = random_id();
  rendezvous_.self.terms[kLeaderTerm] = packing::to_bytes(own_contact(kRendezvousId, port, {}));
  call();
}

void Herald::call() {
  client_.emplace(rendezvous_,
                  RendezvousClient::Handlers{.on_local_endpoint = [] { return false; },
                                             .on_result = [this](const JoinResult&) { next_call_.start(kPause); },
                                             .on_welcome = [this] { next_call_.start(kPause); }},
                  RendezvousClient::Pace{0, kPause});
}

std::optional<Member> leader_announced_by(const JoinRequest& request) {
  const auto packed = lookup(request.terms, kLeaderTerm);
  auto contact = packed ? packing::from_bytes<Contact>(*packed) : std::nullopt;
  return contact ? std::optional(Member{request.host, std::move(*contact)}) : std::nullopt;
}

}  // namespace dlrun
