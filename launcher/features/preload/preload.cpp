// --preload in one attempt. The fork server belongs to the Preloader, which lasts.

#include "features/preload/preloader.hpp"
#include "machine/installation.hpp"
#include "os/background.hpp"
#include "workers/feature.hpp"
#include "write_guard/contract.hpp"

namespace dlrun {
namespace {

class Preload : public Feature {
 public:
  explicit Preload(NodeContext& context) : context_(context), preloader_(context.agent.lasting<Preloader>()) {}
  ~Preload() override { preloader_.cancel(); }

  void prepare(const Hold& hold) override {
    background_.run([job = context_.job, command = context_.command] { return find_preload_setup(job, command); },
                    [this, hold](Result<PreloadSetup> found) {
                      if (!found) return context_.report(Remark{"--preload is off: " + found.error().message});
                      setup_ = std::move(*found);
                    });
  }

  void on_ready(Ready& /*ready*/) override {
    is_ready_ = true;
    if (stands_by_) stand_by();
  }

  // A spare imports for the ranks that it would probably get.
  void stand_by() {
    stands_by_ = true;
    if (!is_ready_ || !setup_ || context_.is_stopping || context_.world.workers.empty()) return;
    const NodePlan guess{.host = context_.host, .workers = context_.world.workers.front()};
    std::vector<RankStart> ranks;
    for (int local_rank = 0; local_rank < guess.workers; ++local_rank) {
      Environment& variables = ranks.emplace_back(context_.describe_rank(guess, local_rank)).command.environment;
      if (!context_.job.guards.any()) continue;
      add_preloaded_library(variables["LD_PRELOAD"], setup_->guard_library);
      variables[guard::kVariable] = "r1:0";  // It only tells the server of the imports' writes.
    }
    preload(std::move(ranks), nullptr);
  }

  void before_spawn(const Hold& hold) override {
    if (!setup_) return;
    std::vector<RankStart> ranks;
    ranks.reserve(context_.node.workers);
    for (int local_rank = 0; local_rank < context_.node.workers; ++local_rank)
      ranks.push_back(context_.equip_rank(local_rank));
    preload(std::move(ranks), hold);
  }

  std::optional<Child> spawn(int local_rank, Streams streams) override {
    return setup_ ? std::optional(preloader_.start(local_rank, streams)) : std::nullopt;
  }

  pid_t resident_child() const override { return preloader_.server(); }
  void on_other_exit(pid_t pid, int wait_status) override { preloader_.on_exit(pid, wait_status); }
  void on_stop() override { preloader_.cancel(); }

 private:
  void preload(std::vector<RankStart> ranks, Hold hold) {
    preloader_.take({*setup_, context_.job.program.preloaded_modules, std::move(ranks), context_.timeouts.start,
                     context_.timeouts.rejoin > 0, std::move(hold)});
  }

  NodeContext& context_;
  Preloader& preloader_;
  BackgroundTasks background_;
  std::optional<PreloadSetup> setup_;
  bool is_ready_ = false;
  bool stands_by_ = false;
};

}  // namespace

std::unique_ptr<Feature> make_preload(NodeContext& context) {
  return context.job.program.preloaded_modules.empty() ? nullptr : std::make_unique<Preload>(context);
}

void obey(NodeContext& context, StandBy /*order*/) {
  if (auto* preload = context.find<Preload>()) preload->stand_by();
}

}  // namespace dlrun
