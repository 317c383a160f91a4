#include "recovery/script_recovery.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "diagnosis/symptoms.hpp"

namespace dlrun {
namespace {

// A script that has run this long may have got on in ways that dlrun cannot see.
constexpr Milliseconds kLongUnseenRun = 2 * kMinute;
constexpr std::size_t kMostSavesInHistory = 64;

std::int64_t number(const std::string& field) { return parse_natural(field).value_or(0); }

std::string rounded(Milliseconds span) {
  const Milliseconds unit = span < 2 * kMinute ? kSecond : kMinute;
  return describe_duration(std::max(unit, (span + unit / 2) / unit * unit));
}

}  // namespace

// A rank on a lost node must be missed before a save goes on without it.
ScriptRecovery::ScriptRecovery(const std::string& job_id, const Timeouts& timeouts, ScriptHistory earlier)
    : saves_(outbox_, std::max(kMinute, 2 * timeouts.node)),
      trainings_(outbox_, job_id, std::move(earlier.calls)),
      earlier_saves_(std::move(earlier.saves)) {}

void ScriptRecovery::begin_attempt() {
  attempt_ = {};
  saves_.begin_attempt();
  stop_.begin_attempt();
  trainings_.begin_attempt();
}

struct ScriptRecovery::Call {
  HookCaller caller;
  int rank;
  const Fields& fields;
  Milliseconds now;
};

struct ScriptRecovery::Handler {
  std::string_view name;
  std::size_t arguments;  // The fewest.
  void (*handle)(ScriptRecovery&, const Call&);
};

const ScriptRecovery::Handler* ScriptRecovery::handler_of(std::string_view name) {
  using Self = ScriptRecovery&;
  using It = const Call&;
  // clang-format off
  static const std::vector<Handler> kHandlers{
    {"save", 6, [](Self self, It it) { self.on_party_call(it); }},
    {"made", 1, [](Self self, It it) { self.saves_.on_made(it.caller, it.fields[1]); }},
    {"next", 0, [](Self self, It it) { self.saves_.on_next(it.caller, it.now); }},
    {"closed", 0, [](Self self, It it) { self.saves_.on_closed(it.caller); }},
    {"saved", 2, [](Self self, It it) { self.on_saved(it); }},
    {"train", 6, [](Self self, It it) { self.on_party_call(it); }},
    {"usable", 1, [](Self self, It it) { self.trainings_.on_usable(it.caller, it.fields[1]); }},
    {"resumable", 4, [](Self self, It it) {
      self.trainings_.on_resumable(it.fields[1], {it.fields[2], number(it.fields[3]), it.fields[4]});
      self.outbox_.answer(it.caller, {"ok"});
    }},
    {"result", 2, [](Self self, It it) { self.trainings_.on_result(it.fields[1], it.fields[2]); }},
    {"trained", 1, [](Self self, It it) {
      // A script may answer a stop by ending its training early.
      if (!self.attempt_.is_stopped) self.trainings_.on_trained(it.fields[1]);
    }},
    {"loaded", 2, [](Self self, It it) { self.on_loaded(it.rank, it.fields); }},
    {"resume_failed", 2, [](Self self, It it) {
      if (!is_fault_of_machines(it.fields[2])) self.trainings_.note_failed_load(it.fields[1]);
    }},
    {"load_failed", 4, [](Self self, It it) { self.on_load_failed(it.caller, it.rank, it.fields); }},
    {"set_aside", 2, [](Self self, It it) { self.on_set_aside(it.fields); }},
    {"raised", 3, [](Self self, It it) {
      self.attempt_.raised.try_emplace(it.rank, Raised{it.fields[1], it.fields[2], it.fields[3]});
    }},
    {"reached", 1, [](Self self, It it) {
      self.attempt_.step = std::max(self.attempt_.step.value_or(0), number(it.fields[1]));
    }},
    {"signalled", 1, [](Self self, It it) { self.stop_.on_signalled(it.fields[1]); }},
    {"held", 3, [](Self self, It it) {
      self.stop_.on_held(it.caller.agent, it.fields[1], number(it.fields[2]), number(it.fields[3]));
    }},
  };
  // clang-format on
  const auto found = std::ranges::find(kHandlers, name, &Handler::name);
  return found == kHandlers.end() ? nullptr : &*found;
}

bool ScriptRecovery::takes(std::string_view name) { return handler_of(name) != nullptr; }

void ScriptRecovery::on_call(int agent, const HookCall& call, Milliseconds now) {
  const Handler* handler = call.fields.empty() ? nullptr : handler_of(call.fields[0]);
  if (handler != nullptr && call.fields.size() > handler->arguments)
    handler->handle(*this, {{agent, call.connection}, call.rank, call.fields, now});
}

void ScriptRecovery::on_saved(const Call& call) {
  const std::string& path = call.fields[1];
  if (attempt_.is_stopped && attempt_.saved_at_stop.empty()) {
    attempt_.saved_at_stop = path;
    outbox_.notices.push_back(format("saved '{}' before stopping", printable(path)));
  }
  attempt_.last_save = call.now;
  newest_checkpoint_ = path;
  saved_[path].insert(call.rank);
  savers_.insert(call.rank);
  trainings_.on_saved(path);

  std::vector<SavedPath> latest = latest_saves_;
  if (std::ranges::count(latest, path, &SavedPath::path) == 0) latest.push_back({path});
  if (latest.size() > kMostSavesInHistory) latest.erase(latest.begin());
  for (SavedPath& save : latest) save = find_save(save.path).value();
  have_saves_changed_ |= latest != latest_saves_;
  latest_saves_ = std::move(latest);
  outbox_.answer(call.caller, {"ok"});
}

void ScriptRecovery::on_set_aside(const Fields& fields) {
  if (std::exchange(attempt_.has_set_aside, true)) return;
  outbox_.warnings.push_back(
      format("'{}' has failed to load twice; it is now '{}', so that the script falls back to the one before it",
             printable(fields[1]), printable(fields[2])));
}

void ScriptRecovery::on_party_call(const Call& call) {
  const HookCaller& caller = call.caller;
  const Fields& fields = call.fields;
  const auto party = read_party(fields);
  if (!party) return outbox_.answer(caller, {});
  if (fields[0] == "save") return saves_.on_save(caller, {*party, fields[4], number(fields[5]), fields[6]}, call.now);
  stop_.on_training(caller.agent, *party);
  if (party->member == 0) attempt_.step.reset();
  // Ranks that each train by themselves make calls that look the same.
  const std::string identity = party->group == kJobGroup ? fields[4] : format("{}/{}", fields[4], call.rank);
  trainings_.on_train(caller, {*party, identity, fields[5], fields[6], {fields.begin() + 7, fields.end()}});
}

// A script may catch a failure to load, and try again in another way.
void ScriptRecovery::on_loaded(int rank, const Fields& fields) {
  const std::string& path = fields[1];
  if (fields[2] == "1" && !find_save(path)) return;
  if (attempt_.loaded.empty()) attempt_.loaded = path;
  has_resumed_ = true;
  std::set<int>& failed = attempt_.failed_loaders[path];
  if (failed.erase(rank) > 0 && failed.empty()) trainings_.excuse_failed_load(path);
}

// Each node is asked, as each may have its own disk. One rank's own file stays, or only that rank would go back.
void ScriptRecovery::on_load_failed(const HookCaller& caller, int rank, const Fields& fields) {
  const auto save = find_save(fields[1]);
  const bool is_checkpoint = fields[3] != "1" || save;
  const bool is_twice = is_checkpoint && !is_fault_of_machines(fields[2]) && trainings_.note_failed_load(fields[1]);
  if (is_checkpoint) attempt_.failed_loaders[fields[1]].insert(rank);
  const bool is_shard = fields[3] == "1" && save && save->is_shard;
  const bool sets_aside = is_twice && !is_shard && fields[4] == "1" && !has_fallen_back_ &&
                          attempt_.asked_to_set_aside.insert(caller.agent).second;
  outbox_.answer(caller, {sets_aside ? "set_aside" : "ok"});
}

std::optional<SavedPath> ScriptRecovery::find_save(const std::string& path) const {
  if (const auto own = saved_.find(path); own != saved_.end())
    return SavedPath{path, own->second.size() != savers_.size()};
  const auto earlier = std::ranges::find(earlier_saves_, path, &SavedPath::path);
  return earlier == earlier_saves_.end() ? std::nullopt : std::optional(*earlier);
}

std::optional<ScriptHistory> ScriptRecovery::take_history() {
  const bool have_calls_changed = trainings_.take_change();
  if (!std::exchange(have_saves_changed_, false) && !have_calls_changed) return std::nullopt;
  return ScriptHistory{trainings_.own_calls(), latest_saves_};
}

ScriptMemory ScriptRecovery::memory() const {
  std::vector<SavedPath> saves = latest_saves_;
  for (const SavedPath& save : earlier_saves_) {
    if (saves.size() < kMostSavesInHistory) saves.push_back(save);
  }
  return {{trainings_.calls(), std::move(saves)}, trainings_.failed_loads(), newest_checkpoint_};
}

void ScriptRecovery::recall(ScriptMemory memory) {
  trainings_.recall(std::move(memory.history.calls), memory.failed_loads);
  earlier_saves_ = std::move(memory.history.saves);
  newest_checkpoint_ = std::move(memory.newest_checkpoint);
}

void ScriptRecovery::on_exit(const Exited& exited, Milliseconds now) {
  saves_.on_exit(exited.rank, exited.code != 0 || exited.signal != 0, now);
}

void ScriptRecovery::on_attempt_ended(bool has_failed) {
  attempt_.is_stopped = !has_failed;
  if (has_failed) stop_.forbid_saves();
  saves_.on_attempt_ended(has_failed);
}

// One fallback is tried. If the checkpoint before fails as well, the fault is not in the checkpoints.
bool ScriptRecovery::is_crash_loop(std::optional<int> rank, bool has_committed, Milliseconds duration) {
  if (has_committed || has_saved()) {
    last_failure_.reset();
    has_fallen_back_ = false;
  }
  const bool falls_back =
      (attempt_.has_set_aside || trainings_.will_fall_back()) && !std::exchange(has_fallen_back_, true);
  const auto raised = attempt_.raised.find(rank.value_or(-1));
  if (raised == attempt_.raised.end() || is_fault_of_machines(raised->second.exception)) return false;
  const std::pair failure(raised->second, attempt_.step);
  const bool is_placed = attempt_.step || !raised->second.counters.empty() || duration < kLongUnseenRun;
  return std::exchange(last_failure_, failure) == failure && is_placed && !falls_back;
}

std::string ScriptRecovery::describe_loss(Milliseconds began, Milliseconds ended) const {
  const TrainingCall* call = trainings_.latest_call();
  if (call != nullptr && attempt_.step) {
    const TrainingCheckpoint* newest = trainings_.newest_of(*call);
    if (newest == nullptr) {
      return format(
          "the training has saved no checkpoint that it can resume from, so all of it up to step {} is redone",
          *attempt_.step);
    }
    const std::int64_t lost = *attempt_.step - newest->step;
    return format("the newest checkpoint is '{}', so {} redone", printable(newest->path),
                  lost <= 0   ? "no finished step is"
                  : lost == 1 ? format("step {} is", *attempt_.step)
                              : format("steps {} to {} are", newest->step + 1, *attempt_.step));
  }
  if (call != nullptr || (ended - began < kSecond && !has_saved())) return "";
  const std::string& newest = newest_checkpoint_.empty() ? attempt_.loaded : newest_checkpoint_;
  if (newest.empty()) {
    return format(
        "dlrun has seen no checkpoint: unless the script has one of its own kind, this attempt's {} is redone",
        rounded(ended - began));
  }
  return format(
      "dlrun cannot resume this script itself: if it loads '{}', {} of work is redone, and otherwise all of it",
      printable(newest), rounded(ended - attempt_.last_save.value_or(began)));
}

}  // namespace dlrun
