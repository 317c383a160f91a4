#include "agent/serve/store/census.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "agent/serve/store/packing.hpp"
#include "agent/workers.hpp"
#include "base/format.hpp"
#include "os/background.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"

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

CensusTaker::CensusTaker(const Venue& venue)
    : venue_(venue), presence_(std::make_shared<const Venue*>(&venue)), limit_([this] { finish(); }) {}

void CensusTaker::begin(const Server* server, Milliseconds limit, std::function<void(StoreCensus)> on_done) {
  ++serial_;
  on_done_ = std::move(on_done);
  census_ = {};
  unanswered_.clear();
  if (server != nullptr) {
    // Nodes that share a machine, as under --simulate, share its address too.
    std::multimap<std::string_view, int> nodes_at;
    const auto& addresses = venue_.world.addresses;
    for (int node_rank = 0; node_rank < std::ssize(addresses); ++node_rank)
      nodes_at.emplace(addresses[node_rank], node_rank);
    for (const auto& visitor : server->visitors()) {
      ++census_.unidentified;
      const auto [first, end] = nodes_at.equal_range(addresses.at(visitor.node_rank));
      for (auto node = first; node != end; ++node) unanswered_[node->second].push_back(visitor);
    }
  }
  limit_.start(unanswered_.empty() ? 0 : limit);
  for (const auto& [node_rank, visitors] : unanswered_) {
    std::vector<Endpoints> connections;
    for (const auto& visitor : visitors) connections.push_back(visitor.endpoints);
    venue_.peer_message(Topic::kStore, node_rank, {"identify", std::to_string(serial_), pack(connections)});
  }
}

void CensusTaker::on_peer_message(const PeerMessage& peer_message) {
  if (peer_message.topic != Topic::kStore || peer_message.fields.size() != 3) return;
  if (peer_message.fields[0] == "identify") identify(peer_message);
  if (peer_message.fields[0] == "identified" && peer_message.fields[1] == std::to_string(serial_)) count(peer_message);
}

void CensusTaker::identify(const PeerMessage& question) {
  run_in_background([question, ranks = venue_.workers.ranks_by_process(), presence = std::weak_ptr(presence_)] {
    const Fields answer{"identified", question.fields[1],
                        pack(find_ranks(unpack<Endpoints>(question.fields[2]), ranks))};
    return [answer, presence, asker = question.from] {
      if (const auto venue = presence.lock()) (*venue)->peer_message(Topic::kStore, asker, answer);
    };
  });
}

void CensusTaker::count(const PeerMessage& answer) {
  const auto entry = unanswered_.extract(answer.from);
  if (!entry) return;
  auto ranks = unpack<int>(answer.fields[2]);
  ranks.resize(entry.mapped().size(), kNoRank);
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    if (ranks[index] == kNoRank) continue;
    --census_.unidentified;
    census_.connected.push_back(ranks[index]);
    if (const auto& wait = entry.mapped()[index].wait) {
      census_.blocked.push_back({ranks[index], wait->key.substr(wait->key.starts_with('/') ? 1 : 0)});
    }
  }
  if (unanswered_.empty()) finish();
}

void CensusTaker::finish() {
  limit_.stop();
  unanswered_.clear();
  std::ranges::sort(census_.connected);
  census_.connected.erase(std::unique(census_.connected.begin(), census_.connected.end()), census_.connected.end());
  std::ranges::sort(census_.blocked, {}, &StoreCensus::Blocked::rank);
  std::exchange(on_done_, {})(std::move(census_));
}

}  // namespace dlrun::store
