#include "large_job.hpp"

#include <algorithm>
#include <csignal>
#include <map>
#include <random>
#include <set>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "net/announcement.hpp"
#include "protocol/codec.hpp"
#include "root.hpp"
#include "tree/combiner.hpp"

namespace dlrun::sim {
namespace {

using Microseconds = std::int64_t;

constexpr Microseconds kMillisecond = 1000;
constexpr Microseconds kShortestLogin = 250 * kMillisecond;
constexpr Microseconds kLongestLogin = 400 * kMillisecond;
constexpr Microseconds kClientWork = 10 * kMillisecond;  // Of one ssh client, for which a host has one core.
constexpr Microseconds kHop = 200;
constexpr int kBytesInMicrosecond = 125;
constexpr Microseconds kMessageWork = 10;
constexpr Microseconds kHandshakeWork = 100;
constexpr Microseconds kLongestPreparation = 20 * kMillisecond;
constexpr Microseconds kFork = 2 * kMillisecond;
constexpr Microseconds kSkew = 20 * kMillisecond;  // Between the first rank that does a thing and the last.
constexpr std::array<Microseconds, 3> kPhaseBegins{30'000'000, 31'000'000, 32'000'000};
constexpr std::size_t kLoginsAtOnce = 64;
constexpr int kFrameOverhead = 20;  // Its length and its tag.
constexpr int kLauncher = -1;

std::vector<Interface> interfaces_of(int agent) {
  const std::string number = format("{}.{}", agent / 250, 1 + agent % 250);
  return {{"ib0", "10.1." + number, 16}, {"eth0", "10.0." + number, 16}, {"lo", "127.0.0.1", 8}};
}

// Random ids take nine bytes.
Contact contact_of(int agent) { return {(std::uint64_t{1} << 62U) + agent, 40000}; }
int agent_at(const Contact& contact) { return static_cast<int>(contact.id - contact_of(0).id); }

LinkEnvelope announcement_of(int agent) {
  Announcement announcement{.name = host_name(agent), .contact = contact_of(agent)};
  for (const auto& interface : interfaces_of(agent)) announcement.contact.addresses.push_back(interface.address);
  return {agent, LoginSaid{encode_announcement(announcement)}};
}

class LargeJob {
 public:
  LargeJob(int nodes, Ending ending, const Recorder& record);
  Figures run();

 private:
  struct Machine {
    Microseconds wire_free = 0;
    Microseconds core_free = 0;
    Microseconds client_core_free = 0;
    std::multiset<Microseconds> logins;  // When those under way end.
  };

  struct Agent {
    int parent = kLauncher;
    std::optional<Router> router;
    std::optional<Combiner> combiner;
    std::size_t finished_children = 0;
    std::set<int> ranks;
    bool must_clear = false;
    bool must_finish = false;
  };

  Microseconds pick(Microseconds end) { return static_cast<Microseconds>(random_() % end); }
  void at(Microseconds time, std::function<void()> event) { events_.emplace(time, std::move(event)); }
  Milliseconds clock() const { return now_ / kMillisecond; }
  Machine& machine(int agent) { return machines_[agent + 1]; }

  Microseconds log_in(int from);
  void run_ssh_relay(Branch branch, const std::string& errand);
  void count(const std::string& frame, int from, int to);
  void send(int from, int to, std::string frame);
  void tell_root(std::string_view frame);
  void on_order(int agent, OrderEnvelope order);
  void adopt(int agent, const Adopt& adoption);
  void probe(int agent, const Probe& probe);
  void start(const NodePlan& node);
  void inspect(int agent, const Inspect& request);
  void count_collectives(int agent, const Count& request);
  void exit(int agent, Exited exited);
  void settle(int agent);
  void report(int agent, Report message) { combine(agent, {agent, std::move(message)}); }
  void combine(int agent, ReportEnvelope report);
  void flush_if_due(int agent);

  Ending ending_;
  const Recorder& record_;
  Root root_;
  std::vector<Machine> machines_;
  std::vector<Agent> agents_;
  std::mt19937 random_;
  Microseconds now_ = 0;
  std::multimap<Microseconds, std::function<void()>> events_;
  Figures figures_;
};

LargeJob::LargeJob(int nodes, Ending ending, const Recorder& record)
    : ending_(ending),
      record_(record),
      root_(nodes,
            [this](Branch branch, std::string frame, bool to_ssh_relay) {
              to_ssh_relay ? run_ssh_relay(branch, frame) : send(kLauncher, branch.first, std::move(frame));
            }),
      machines_(nodes + 1),
      agents_(nodes),
      figures_{.culprit = nodes * Root::kWorkers / 3} {}

Figures LargeJob::run() {
  root_.begin();
  const int nodes = static_cast<int>(agents_.size());
  for (const Branch branch : first_branches({0, nodes}, nodes, kDefaultFanOut)) {
    ++figures_.branches;
    at(log_in(kLauncher),
       [this, branch] { send(branch.first, kLauncher, frame_of(encode(announcement_of(branch.first)))); });
  }
  while (!root_.conclusion && !events_.empty()) {
    if (const auto deadline = root_.deadline(); deadline && *deadline * kMillisecond < events_.begin()->first) {
      now_ = std::max(now_, *deadline * kMillisecond);
      tell_root({});
    } else {
      const auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
    }
  }
  figures_.lines_shown = root_.lines_shown;
  figures_.stragglers = root_.stragglers;
  figures_.conclusion = root_.conclusion.value();
  return figures_;
}

// Returns when it succeeds.
Microseconds LargeJob::log_in(int from) {
  Machine& host = machine(from);
  Microseconds begins = std::max(now_, host.client_core_free);
  if (host.logins.size() == kLoginsAtOnce) begins = std::max(begins, host.logins.extract(host.logins.begin()).value());
  host.client_core_free = begins + kClientWork;
  return *host.logins.insert(begins + kShortestLogin + pick(kLongestLogin - kShortestLogin));
}

// A real ssh relay sends what it has every 50 ms, and the last announcement at once.
void LargeJob::run_ssh_relay(Branch branch, const std::string& errand) {
  count(errand, kLauncher, branch.first);
  at(log_in(kLauncher) + 4 * kHop, [this, branch] {
    std::multimap<Microseconds, int> announced;
    for (int agent = branch.first + 1; agent < branch.end; ++agent) announced.emplace(log_in(branch.first), agent);
    for (auto next = announced.begin(); next != announced.end();) {
      const Microseconds due = std::min(next->first + 50 * kMillisecond, announced.rbegin()->first);
      std::vector<LinkEnvelope> held;
      for (; next != announced.end() && next->first <= due; ++next) held.push_back(announcement_of(next->second));
      for (const auto& frame : frames_of(held))
        at(due, [this, branch, frame] { send(branch.first, kLauncher, frame); });
    }
  });
}

void LargeJob::count(const std::string& frame, int from, int to) {
  const auto phase = std::ranges::upper_bound(kPhaseBegins, now_) - kPhaseBegins.begin();
  const auto bytes = std::ssize(frame) + kFrameOverhead;
  for (Traffic* traffic : {&figures_.traffic.at(phase), &figures_.traffic[Figures::kWholeJob]}) {
    ++traffic->frames;
    traffic->bytes += bytes;
    if (to == kLauncher) ++traffic->frames_to_root;
    if (from != kLauncher && to != kLauncher) continue;
    ++traffic->frames_at_root;
    traffic->bytes_at_root += bytes;
  }
}

void LargeJob::send(int from, int to, std::string frame) {
  count(frame, from, to);
  Microseconds& wire_free = machine(from).wire_free;
  wire_free = std::max(wire_free, now_) + (std::ssize(frame) + kFrameOverhead) / kBytesInMicrosecond;
  at(wire_free + kHop, [this, to, bytes = std::move(frame)] {
    Microseconds& core_free = machine(to).core_free;
    core_free = std::max(core_free, now_) + kMessageWork * std::ssize(messages_in(bytes));
    at(core_free, [this, to, bytes] {
      if (to == kLauncher) return tell_root(bytes);
      for (auto& envelope : messages_in(bytes)) {
        if (auto* order = std::get_if<OrderEnvelope>(&envelope)) {
          on_order(to, std::move(*order));
        } else if (auto* report = std::get_if<ReportEnvelope>(&envelope)) {
          combine(to, std::move(*report));
        } else if (const auto* adoption = std::get_if<Adopt>(&std::get<LinkEnvelope>(envelope).message)) {
          adopt(to, *adoption);
        } else {
          ++agents_[to].finished_children;
          settle(to);
        }
      }
    });
  });
}

void LargeJob::tell_root(std::string_view frame) {
  if (record_) record_(frame, clock());
  frame.empty() ? root_.on_time(clock()) : root_.on_frame(frame, clock());
}

void LargeJob::on_order(int agent, OrderEnvelope order) {
  Agent& node = agents_[agent];
  node.combiner->note_order(order);
  node.router->route(order, [&](std::size_t child, const OrderEnvelope& part) {
    send(agent, node.router->branches()[child].first, frame_of(encode(part)));
  });
  if (order.agent != agent && order.agent != kEveryAgent) return;
  std::visit(Overloaded{
                 [&](const Prepare&) {
                   at(now_ + pick(kLongestPreparation), [this, agent] {
                     const std::vector<std::string> gpus{"0", "1", "2", "3", "4", "5", "6", "7"};
                     report(agent, Ready{gpus, interfaces_of(agent), contact_of(agent)});
                   });
                 },
                 [&](const Probe& request) {
                   at(now_ + request.delay * kMillisecond, [this, agent, request] { probe(agent, request); });
                 },
                 [&](const Start& share) { start(share.node); },
                 [&](const Inspect& request) { inspect(agent, request); },
                 [&](const Count& request) { count_collectives(agent, request); },
                 [&](const Reply& reply) { figures_.released_ranks += static_cast<int>(reply.clients.size()); },
                 [&](const Replies& replies) {
                   if (const auto own = share_of(replies, {agent, agent + 1}))
                     figures_.released_ranks += static_cast<int>(std::get<Reply>(own->message).clients.size());
                 },
                 [&](const Stop&) {
                   node.must_clear = true;
                   for (const int rank : node.ranks)
                     at(now_ + pick(kFork), [this, agent, rank] { exit(agent, {.rank = rank, .signal = SIGTERM}); });
                   settle(agent);
                 },
                 [&](const Dismiss&) {
                   node.must_finish = true;
                   settle(agent);
                 },
                 [](const auto&) {},
             },
             order.message);
}

void LargeJob::adopt(int agent, const Adopt& adoption) {
  const auto& members = adoption.members;
  Agent& node = agents_[agent];
  node.combiner.emplace(static_cast<int>(members.size()));
  node.router.emplace(divide_into_branches(agent + 1, agent + static_cast<int>(members.size()), adoption.fan_out));
  machine(agent).wire_free = now_ + 4 * kHop + kHandshakeWork * std::ssize(node.router->branches());
  for (const auto [first, end] : node.router->branches()) {
    agents_[first].parent = agent;
    const std::vector<Member> below(members.begin() + (first - agent), members.begin() + (end - agent));
    send(agent, first, frame_of(encode({first, Adopt{first, below, adoption.fan_out}})));
  }
}

// All nodes call the first, which shakes one hand at a time.
void LargeJob::probe(int agent, const Probe& probe) {
  Probed answer{probe.round};
  for (const auto& target : probe.target.addresses)
    answer.routes.push_back({target, interfaces_of(agent)[target.starts_with("10.1.") ? 0 : 1].address});
  Microseconds& callee_free = machine(agent_at(probe.target)).client_core_free;
  callee_free = std::max(callee_free, now_) + kHandshakeWork * std::ssize(answer.routes);
  at(callee_free + 4 * kHop, [this, agent, answer] { report(agent, answer); });
}

void LargeJob::start(const NodePlan& node) {
  const int agent = node.agent;
  figures_.launch_time = std::max(figures_.launch_time, (now_ + node.workers * kFork) / kMillisecond);
  const Microseconds barrier = kPhaseBegins[1] + pick(kSkew);
  for (int rank = node.first_rank; rank < node.first_rank + node.workers; ++rank) {
    agents_[agent].ranks.insert(rank);
    at(kPhaseBegins[0] + pick(kSkew), [this, agent, rank] {
      report(agent, Output{rank, Stream::kOut, std::string(79, 'x') + '\n'});
    });
    at(barrier, [this, agent, rank] {
      report(agent, Calls{0, {{rank % Root::kWorkers + 1, rank, {"barrier", "epoch", "600000"}}}});
    });
    Exited exited{rank};
    Microseconds end = kPhaseBegins[2] + pick(kSkew);
    if (ending_ == Ending::kAfterTraining) {
      end += kTrainingTime * kMillisecond;
      if (rank == node.first_rank) at(kPhaseBegins[2] + pick(kSkew), [this, agent] { report(agent, Progress{}); });
    } else if (ending_ == Ending::kFailure && rank == figures_.culprit) {
      exited = {.rank = rank, .code = 1, .symptom = {Symptom::Kind::kException, {"ValueError"}}};
      end += kSkew;
    } else if (ending_ == Ending::kFailure) {
      exited = {.rank = rank, .code = 1, .symptom = {Symptom::Kind::kPeerGone, {std::string(200, 'x')}}};
    }
    at(end, [this, agent, exited] { exit(agent, exited); });
  }
}

void LargeJob::inspect(int agent, const Inspect& request) {
  Inspected answer{request.round};
  for (const int rank : agents_[agent].ranks) answer.ranks.push_back({rank});
  report(agent, std::move(answer));
}

void LargeJob::count_collectives(int agent, const Count& request) {
  WaitingShares shares{agent * Root::kWorkers};
  while (shares.percents.size() < Root::kWorkers) shares.percents += static_cast<char>(20 + pick(10));
  report(agent, Progress{.round = request.round, .ranks = Root::kWorkers, .since_progress = 0, .shares = {shares}});
}

void LargeJob::exit(int agent, Exited exited) {
  if (agents_[agent].ranks.erase(exited.rank) == 0) return;
  report(agent, Calls{0, {{exited.rank % Root::kWorkers + 1, exited.rank}}});  // Its client hangs up.
  report(agent, std::move(exited));
  settle(agent);
}

void LargeJob::settle(int agent) {
  Agent& node = agents_[agent];
  if (!node.ranks.empty()) return;
  if (std::exchange(node.must_clear, false)) report(agent, Cleared{});
  if (node.finished_children == node.router->branches().size() && std::exchange(node.must_finish, false)) {
    for (auto& frame : frames_of(node.combiner->take())) send(agent, node.parent, std::move(frame));
    send(agent, node.parent, frame_of(encode({agent, Finished{}})));
  }
}

void LargeJob::combine(int agent, ReportEnvelope report) {
  Combiner& combiner = *agents_[agent].combiner;
  const auto before = combiner.deadline();
  combiner.add(std::move(report), clock());
  flush_if_due(agent);
  if (const auto due = combiner.deadline(); due && due != before)
    at(*due * kMillisecond, [this, agent] { flush_if_due(agent); });
}

void LargeJob::flush_if_due(int agent) {
  Agent& node = agents_[agent];
  if (const auto due = node.combiner->deadline(); !due || *due > clock()) return;
  for (auto& frame : frames_of(node.combiner->take())) send(agent, node.parent, std::move(frame));
}

}  // namespace

Figures simulate_large_job(int nodes, Ending ending, const Recorder& record) {
  return LargeJob(nodes, ending, record).run();
}

}  // namespace dlrun::sim
