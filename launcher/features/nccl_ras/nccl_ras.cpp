// Counts the collectives of programs without PyTorch's flight recorder, through NCCL's RAS.
//
// The first node asks for the whole job. RAS names processes by address and id, so that node has the others say which
// processes their ranks have ("who", "processes"), and from then on which ranks have ended ("exit").

#include <climits>

#include "base/format.hpp"
#include "base/text.hpp"
#include "features/nccl_ras/ras_poller.hpp"
#include "machine/library_network.hpp"
#include "os/interfaces.hpp"
#include "os/processes.hpp"
#include "variables/nesting.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

constexpr const char* kTopic = "nccl_ras";
constexpr const char* kAddressVariable = "NCCL_RAS_ADDR";

// With NCCL's one port for all, a query would reach any of the jobs on a machine.
struct RasPort {
  explicit RasPort(const AgentContext& /*agent*/) {}

  BoundSocket bound = reserve_port();
};

// The node's addresses, and then each rank with the ids of its processes.
Fields list_processes(const std::map<pid_t, int>& ranks) {
  Fields fields{"processes", ""};
  for (const Interface& interface : list_all_addresses()) fields[1] += interface.address + " ";
  for (const auto& [leader, rank] : ranks) {
    std::string& words = fields.emplace_back(std::to_string(rank));
    for (const pid_t pid : list_family(leader)) words += format(" {}", pid);
  }
  return fields;
}

class NcclRas : public Feature {
 public:
  explicit NcclRas(NodeContext& context) : context_(context) {}

  void place(const Hold& hold) override {
    if (!context_.node.gpu_of(0)) return;
    background_.run([command = context_.command] { return read_nccl_settings(command); },
                    [this, hold](const Environment& settings) { begin(settings); });
  }

  void on_peer_message(const PeerMessage& message) override {
    if (message.topic != kTopic || message.fields.empty() || context_.node.workers == 0) return;
    const Fields& fields = message.fields;
    if (fields[0] == "who" && !has_hook_counts_) {
      is_introduced_ = true;
      background_.run([ranks = context_.workers.ranks_by_process()] { return list_processes(ranks); },
                      [this](Fields found) { context_.send_to_peer(kTopic, 0, std::move(found)); });
    }
    if (!poller_ || fields.size() < 2) return;
    if (fields[0] == "processes") on_processes(fields);
    if (const auto rank = read_rank(fields[1]); rank && fields[0] == "exit")
      poller_->communicators().on_exit(*rank, monotonic_now());
  }

  void on_exit(int local_rank, int /*wait_status*/) override {
    if (is_introduced_ && !context_.is_stopping)
      context_.send_to_peer(kTopic, 0, {"exit", std::to_string(context_.node.first_rank + local_rank)});
  }

  // Much traffic is not counted, so the head hears of counts only during a wait, and output stays a sign of progress.
  void count(const Count& /*request*/, Progress& answer) override {
    // The hooks come earlier in the list of features.
    has_hook_counts_ = answer.since_progress.has_value();
    const auto since = waiting_since();
    if (!std::exchange(is_head_counting_, since.has_value()) && !since) return;
    if (has_hook_counts_ || !poller_) return;
    const Milliseconds now = monotonic_now();
    answer.longest_wait = now - since.value_or(now);
    answer.since_progress = now - std::max(since.value_or(0), poller_->communicators().last_progress().value_or(0));
  }

  void describe(RankView& view) override {
    if (const auto moved = poller_ ? poller_->communicators().last_progress() : std::nullopt)
      view.since_progress = std::min(view.since_progress, monotonic_now() - *moved);
  }

  void inspect(const Inspect& request, const std::shared_ptr<Inspected>& answer) override {
    if (!request.with_collectives || !waiting_since()) return;
    for (auto& record : poller_->communicators().records(monotonic_now())) {
      if (request.concerns(record.rank)) answer->collectives.push_back(std::move(record));
    }
  }

  void on_stop() override {
    background_.cancel();
    poller_.reset();
  }

 private:
  void begin(const Environment& settings) {
    if (lookup(settings, "NCCL_RAS_ENABLE") == "0") return;
    auto endpoint = lookup(settings, kAddressVariable);
    if (!endpoint) {
      endpoint = format("127.0.0.1:{}", context_.agent.lasting<RasPort>().bound.port);
      set_default(context_.command.environment, kAddressVariable, *endpoint);
    }
    if (context_.node.node_rank != 0) return;
    context_.report(Remark{format("NCCL's RAS will listen on {} of {}", printable(*endpoint), context_.host), true});
    poller_.emplace(*endpoint,
                    RasPoller::Handlers{
                        .is_wanted = [this] { return !has_hook_counts_ && !context_.workers.is_suspended(); },
                        .on_strangers = [this] { context_.send_to_peer(kTopic, kEveryNode, {"who"}); },
                        .on_status = [this] { announce_wait(); },
                        .on_too_old =
                            [this] {
                              context_.report(Remark{"NCCL is older than 2.28.7, so its RAS gives no counts", true});
                            }});
  }

  void announce_wait() {
    if (waiting_since() && !std::exchange(is_head_counting_, true)) context_.report(Progress{});
  }

  std::optional<int> read_rank(std::string_view text) const { return parse_in_range(text, 0, context_.world.size - 1); }

  void on_processes(const Fields& fields) {
    for (std::size_t index = 2; index < fields.size(); ++index) {
      const auto words = split(fields[index], ' ');
      const auto rank = read_rank(words[0]);
      for (std::size_t word = 1; rank && word < words.size(); ++word) {
        const int pid = parse_in_range(words[word], 1, INT_MAX).value_or(0);
        for (const auto address : split_words(fields[1])) poller_->introduce({std::string(address), pid}, *rank);
      }
    }
  }

  std::optional<Milliseconds> waiting_since() {
    if (!poller_ || has_hook_counts_ || context_.workers.is_suspended()) return std::nullopt;
    const auto since = poller_->communicators().waiting_since();
    return since ? std::optional(std::max(*since, context_.workers.last_suspension())) : std::nullopt;
  }

  NodeContext& context_;
  std::optional<RasPoller> poller_;  // On the first node.
  bool has_hook_counts_ = false;
  bool is_introduced_ = false;
  bool is_head_counting_ = false;  // For the sake of this feature.
  BackgroundTasks background_;
};

}  // namespace

std::unique_ptr<Feature> make_nccl_ras(NodeContext& context) { return std::make_unique<NcclRas>(context); }

}  // namespace dlrun
