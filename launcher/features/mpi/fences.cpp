#include "features/mpi/fences.hpp"

#include <utility>

#include "base/limits.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

// All the shares of a large job would not fit in one frame.
constexpr std::size_t kPieceSize = std::size_t{1} << 20U;

}  // namespace

Fences::Fences(const NodeContext& context, std::string protocol, Receiver receiver)
    : context_(context), protocol_(std::move(protocol)), receiver_(std::move(receiver)) {}

void Fences::arrive(std::string key, std::string nodes, std::string share) {
  if (context_.world.hosts.size() == 1) return receiver_(key, share, true);
  context_.send_to_peer("mpi", 0, {"arrive", protocol_, std::move(key), std::move(nodes), std::move(share)});
}

void Fences::on_peer_message(const PeerMessage& message) {
  const Fields& fields = message.fields;
  if (fields.size() < 4 || fields[1] != protocol_) return;
  if (fields[0] == "arrive") gather(fields[2], fields[3], fields.at(4));
  if (fields[0] == "piece" || fields[0] == "release") receiver_(fields[2], fields[3], fields[0] == "release");
}

void Fences::gather(const std::string& key, std::string_view nodes, const std::string& share) {
  std::vector<int> receivers;
  for (const std::string_view node : split(nodes, ','))
    receivers.push_back(parse_in_range(node, 0, kMaxHosts).value_or(kEveryNode));
  auto& shares = shares_[key];
  shares.push_back(share);
  if (shares.size() < (nodes.empty() ? context_.world.hosts.size() : receivers.size())) return;

  std::string piece;
  const auto send = [&](const char* verb) {
    for (const int node : receivers) context_.send_to_peer("mpi", node, {verb, protocol_, key, piece});
    piece.clear();
  };
  for (const auto& next : shares) {
    if (!piece.empty() && piece.size() + next.size() > kPieceSize) send("piece");
    piece += next;
  }
  send("release");
  shares_.erase(key);
}

}  // namespace dlrun
