// Importing ahead, in one attempt. The fork server belongs to the Preloader and the standbys to Standbys, which last.

#include <algorithm>

#include "base/text.hpp"
#include "features/preload/preloader.hpp"
#include "features/preload/standbys.hpp"
#include "machine/installation.hpp"
#include "os/background.hpp"
#include "variables/placeholders.hpp"
#include "workers/feature.hpp"
#include "write_guard/contract.hpp"

namespace dlrun {
namespace {

constexpr const char* kTopic = "imports";
constexpr const char* kRecordVariable = "DLRUN_RECORD_IMPORTS";
constexpr Milliseconds kTimeToGather = 500;

bool is_asked_for(const Program& program) {
  return !program.preloaded_modules.empty() || program.auto_preload == AutoPreload::kAlways;
}

bool wants_standbys(const NodeContext& context) {
  return context.timeouts.rejoin > 0 && context.job.frameworks.hooks &&
         context.job.program.auto_preload != AutoPreload::kNever;
}

struct Findings {
  Result<PreloadSetup> setup;
  RememberedImports remembered;
};

Findings look_around(const JobSpec& job, const Command& command) {
  Findings found{find_preload_setup(job, command)};
  if (!found.setup || !job.program.preloaded_modules.empty()) return found;
  const PythonCommand python = found.setup->python;
  if (!job.frameworks.hooks) return {Error{"with --no-hooks, dlrun cannot learn what the program imports"}};
  if (python.script.empty() && python.module.empty()) return {Error{"the program is not in a file"}};
  if (is_asked_for(job.program)) found.remembered = RememberedImports::load(command, python);
  return found;
}

class Preload : public Feature {
 public:
  explicit Preload(NodeContext& context)
      : context_(context),
        program_(context.job.program),
        preloader_(context.agent.lasting<Preloader>()),
        standbys_(context.agent.lasting<Standbys>()) {}
  ~Preload() override { preloader_.cancel(); }

  void prepare(const Hold& hold) override {
    background_.run([job = context_.job, command = context_.command] { return look_around(job, command); },
                    [this, hold](Findings found) { on_found(std::move(found)); });
  }

  void on_ready(Ready& /*ready*/) override {
    is_ready_ = true;
    if (stands_by_) stand_by();
  }

  void stand_by();
  void before_spawn(const Hold& hold) override;
  std::optional<Child> spawn(int local_rank, Streams streams) override;
  void on_hook_frame(int local_rank, const Fields& fields) override;
  void on_peer_message(const PeerMessage& message) override;
  void finish(const Hold& hold) override;
  void on_stop() override { preloader_.cancel(); }

  std::vector<pid_t> resident_children() const override {
    std::vector<pid_t> children = standbys_.processes();
    if (preloader_.server() != 0) children.push_back(preloader_.server());
    return children;
  }

  void on_other_exit(pid_t pid, int wait_status) override {
    preloader_.on_exit(pid, wait_status);
    standbys_.on_exit(pid, wait_status);
  }

 private:
  void on_found(Findings found);
  bool has_next_attempt() const;
  bool has_wrapper(int local_rank) const { return is_wrapped(program_, context_.node.first_rank + local_rank); }
  bool preload(std::vector<RankStart> ranks, Hold hold);
  void tell_spares() const;

  NodeContext& context_;
  const Program& program_;
  Preloader& preloader_;
  Standbys& standbys_;
  BackgroundTasks background_;
  std::optional<PreloadSetup> setup_;
  RememberedImports remembered_;
  std::vector<RankStart> ranks_;       // Until they have started.
  std::vector<ImportRecord> records_;  // By local rank. On a spare, they are the last node's.
  Timer gathering_{[this] { tell_spares(); }};
  bool is_ready_ = false;
  bool stands_by_ = false;
  bool forks_ = false;
  int forked_ = 0;
};

void Preload::on_found(Findings found) {
  if (!found.setup) {
    const bool is_asked = is_asked_for(program_);
    if (is_asked || context_.world.attempt == 0)
      context_.report(
          Remark{(is_asked ? "--preload is off: " : "no standby: ") + found.setup.error().message, !is_asked});
    return;
  }
  setup_ = std::move(*found.setup);
  remembered_ = std::move(found.remembered);
  const bool is_in_file = !setup_->python.script.empty() || !setup_->python.module.empty();
  if (is_in_file && (wants_standbys(context_) || program_.auto_preload == AutoPreload::kAlways))
    context_.command.environment[kRecordVariable] = "1";
}

// Restarts that let an elastic job grow are not counted.
bool Preload::has_next_attempt() const {
  const Recovery& recovery = context_.job.recovery;
  return wants_standbys(context_) && (context_.world.attempt < recovery.max_restarts || recovery.min_nodes);
}

// A spare imports for the ranks that it would probably get, which are the last node's.
void Preload::stand_by() {
  stands_by_ = true;
  const World& world = context_.world;
  if (!is_ready_ || !setup_ || context_.is_stopping || world.workers.empty()) return;
  NodePlan guess{.host = context_.host, .workers = world.workers.back()};
  guess.node_rank = static_cast<int>(world.workers.size()) - 1;
  guess.first_rank = world.size - guess.workers;
  std::vector<RankStart> ranks;
  for (int local_rank = 0; local_rank < guess.workers; ++local_rank) {
    Environment& variables = ranks.emplace_back(context_.describe_rank(guess, local_rank)).command.environment;
    if (!context_.job.guards.any()) continue;
    add_preloaded_library(variables["LD_PRELOAD"], setup_->guard_library);
    variables[guard::kVariable] = "r1:0";  // It only tells the server of the imports' writes.
  }
  standbys_.expect(*setup_, has_next_attempt() ? ranks : std::vector<RankStart>(), true);
  for (int local_rank = 0; local_rank < std::ssize(records_); ++local_rank)
    standbys_.learn(local_rank, records_[local_rank]);
  if (!program_.preloaded_modules.empty()) preload(std::move(ranks), nullptr);
}

void Preload::before_spawn(const Hold& hold) {
  if (!setup_) return standbys_.clear();
  std::vector<RankStart> unwrapped;
  bool is_covered = true;
  for (int local_rank = 0; local_rank < context_.node.workers; ++local_rank) {
    RankStart& rank = ranks_.emplace_back(context_.equip_rank(local_rank));
    if (has_wrapper(local_rank)) {
      rank.command.environment.erase(kRecordVariable);  // So it gets no standby, and its profile no noise.
      continue;
    }
    unwrapped.push_back(rank);
    is_covered &= standbys_.covers(local_rank, rank, program_.preloaded_modules);
  }
  records_.assign(ranks_.size(), {});
  forks_ = !is_covered && preload(std::move(unwrapped), hold);
}

// The fork server of --preload auto is only for the first start, since it would not notice that a file has changed.
bool Preload::preload(std::vector<RankStart> ranks, Hold hold) {
  ImportRecord modules = context_.world.attempt == 0 ? remembered_.fit_part() : ImportRecord();
  for (const auto& name : program_.preloaded_modules) modules.push_back({name});
  if (modules.empty()) return false;
  const bool keeps_server = context_.timeouts.rejoin > 0 && !program_.preloaded_modules.empty();
  preloader_.take(
      {*setup_, std::move(modules), std::move(ranks), context_.timeouts.start, keeps_server, std::move(hold)});
  return true;
}

std::optional<Child> Preload::spawn(int local_rank, Streams streams) {
  if (!setup_) return std::nullopt;
  const RankStart& rank = ranks_.at(local_rank);
  if (local_rank == 0) standbys_.forget_released();
  std::optional<Child> child;
  if (!has_wrapper(local_rank))
    child = forks_ ? preloader_.start(forked_++, streams) : standbys_.release(local_rank, rank, streams);
  if (!child) child = context_.spawn_plainly(local_rank, rank.command, streams);
  if (local_rank + 1 < std::ssize(ranks_)) return child;
  standbys_.clear();
  if (has_next_attempt()) standbys_.expect(*setup_, std::move(ranks_), false);
  ranks_.clear();
  return child;
}

void Preload::on_hook_frame(int local_rank, const Fields& fields) {
  if (fields.size() != 4 || fields[0] != "imported" || local_rank >= std::ssize(records_)) return;
  ImportRecord& record = records_[local_rank];
  const auto index = parse_in_range(fields[1], 0, static_cast<int>(record.size()));
  if (!index) return;
  record.resize(*index);  // A rank that executes another program begins again.
  record.push_back({fields[2], fields[3]});
  standbys_.learn(local_rank, record);
  const bool is_last_node = context_.node.node_rank + 1 == std::ssize(context_.world.hosts);
  if (is_last_node && context_.job.recovery.spares > 0 && !gathering_.is_running()) gathering_.start(kTimeToGather);
}

void Preload::tell_spares() const {
  Fields fields;
  for (const auto& record : records_) fields.push_back(encode_record(record));
  context_.send_to_peer(kTopic, kEveryNode, std::move(fields));
}

void Preload::on_peer_message(const PeerMessage& message) {
  if (message.topic != kTopic || !stands_by_) return;
  records_.clear();
  for (const auto& bytes : message.fields) {
    records_.push_back(decode_record(bytes));
    standbys_.learn(static_cast<int>(records_.size()) - 1, records_.back());
  }
}

// The last local rank's, since rank 0 often imports more than the others.
void Preload::finish(const Hold& hold) {
  if (remembered_.path.empty() || stands_by_ || records_.empty() || has_wrapper(context_.node.workers - 1)) return;
  const auto remember = [remembered = remembered_, record = records_.back(), unfit = preloader_.first_unfit()] {
    remembered.update(record, unfit);
    return Done{};
  };
  background_.run(remember, [hold](Done) {});
}

}  // namespace

std::unique_ptr<Feature> make_preload(NodeContext& context) {
  return is_asked_for(context.job.program) || wants_standbys(context) ? std::make_unique<Preload>(context) : nullptr;
}

void obey(NodeContext& context, StandBy /*order*/) {
  if (auto* preload = context.find<Preload>()) preload->stand_by();
}

}  // namespace dlrun
