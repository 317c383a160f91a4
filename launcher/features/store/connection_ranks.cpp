#include "features/store/connection_ranks.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "admission/admission.hpp"
#include "base/format.hpp"
#include "os/background.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "workers/workers.hpp"

namespace dlrun::store {
namespace {

constexpr int kNoRank = -1;

// A rank leads a session, which also holds those of its descendants that have lost their parent.
int rank_of(pid_t pid, const std::map<pid_t, int>& ranks) {
  for (; pid > 1 && pid != getpid(); pid = parent_of_process(pid)) {
    if (const auto found = ranks.find(getsid(pid)); found != ranks.end()) return found->second;
  }
  return kNoRank;
}

// It blocks.
std::vector<int> find_ranks(const std::vector<Endpoints>& connections, const std::map<pid_t, int>& ranks) {
  std::map<std::string, int, std::less<>> rank_by_link;
  for (const pid_t pid : list_descendants()) {
    const int rank = rank_of(pid, ranks);
    if (rank == kNoRank) continue;
    const std::string folder = format("/proc/{}/fd/", pid);
    for (const auto& name : list_directory(folder)) {
      std::array<char, 32> link{};
      if (readlink((folder + name).c_str(), link.data(), link.size() - 1) > 0) rank_by_link.emplace(link.data(), rank);
    }
  }
  Owners owners;
  std::vector<int> found;
  for (const auto& endpoints : connections) {
    const auto entry = rank_by_link.find(format("socket:[{}]", owners.find(endpoints).inode));
    found.push_back(entry == rank_by_link.end() ? kNoRank : entry->second);
  }
  return found;
}

}  // namespace

ConnectionRankFinder::ConnectionRankFinder(const NodeContext& context)
    : context_(context), limit_([this] { finish(); }) {}

void ConnectionRankFinder::begin(const Server* server, Milliseconds limit,
                                 std::function<void(ConnectionRanks)> on_done) {
  ++serial_;
  on_done_ = std::move(on_done);
  found_ = {};
  unanswered_.clear();
  if (server != nullptr) {
    // Nodes that share a machine, as under --simulate, share its address too.
    std::multimap<std::string_view, int> nodes_at;
    const auto& addresses = context_.world.addresses;
    for (int node_rank = 0; node_rank < std::ssize(addresses); ++node_rank)
      nodes_at.emplace(addresses[node_rank], node_rank);
    for (const auto& visitor : server->visitors()) {
      const auto [first, end] = nodes_at.equal_range(addresses.at(visitor.node_rank));
      for (auto node = first; node != end; ++node) unanswered_[node->second].push_back(visitor);
    }
  }
  limit_.start(unanswered_.empty() ? 0 : limit);
  for (const auto& [node_rank, visitors] : unanswered_) {
    std::vector<Endpoints> connections;
    for (const auto& visitor : visitors) connections.push_back(visitor.endpoints);
    context_.send_to_peer("store", node_rank, {"identify", std::to_string(serial_), pack(connections)});
  }
}

void ConnectionRankFinder::on_peer_message(const PeerMessage& message) {
  if (message.topic != "store" || message.fields.size() != 3) return;
  if (message.fields[0] == "identify") identify(message);
  if (message.fields[0] == "identified" && message.fields[1] == std::to_string(serial_)) count(message);
}

void ConnectionRankFinder::identify(const PeerMessage& question) {
  const auto find = [connections = unpack<Endpoints>(question.fields[2]), ranks = context_.workers.ranks_by_process()] {
    return find_ranks(connections, ranks);
  };
  background_.run(find, [this, question](const std::vector<int>& ranks) {
    context_.send_to_peer("store", question.from, {"identified", question.fields[1], pack(ranks)});
  });
}

void ConnectionRankFinder::count(const PeerMessage& answer) {
  const auto entry = unanswered_.extract(answer.from);
  if (!entry) return;
  auto ranks = unpack<int>(answer.fields[2]);
  ranks.resize(entry.mapped().size(), kNoRank);
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    if (ranks[index] == kNoRank) continue;
    found_.connected.push_back(ranks[index]);
    if (const auto& wait = entry.mapped()[index].wait) {
      found_.blocked.push_back({ranks[index], wait->key.substr(wait->key.starts_with('/') ? 1 : 0)});
    }
  }
  if (unanswered_.empty()) finish();
}

void ConnectionRankFinder::finish() {
  limit_.stop();
  unanswered_.clear();
  std::ranges::sort(found_.connected);
  found_.connected.erase(std::unique(found_.connected.begin(), found_.connected.end()), found_.connected.end());
  std::ranges::sort(found_.blocked, {}, &ConnectionRanks::Blocked::rank);
  std::exchange(on_done_, {})(std::move(found_));
}

}  // namespace dlrun::store
