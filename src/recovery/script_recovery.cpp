#include "recovery/script_recovery.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "diagnosis/symptoms.hpp"

namespace dlrun {
namespace {

// A script that has run this long may have got on in ways that dlrun cannot see.
constexpr Milliseconds kLongUnseenRun = 2 * kMinute;

std::int64_t number(const std::string& field) { return parse_natural(field).value_or(0); }

std::string rounded(Milliseconds span) {
  const Milliseconds unit = span < 2 * kMinute ? kSecond : kMinute;
  return describe_duration(std::max(unit, (span + unit / 2) / unit * unit));
}

}  // namespace

// A rank on a lost node must be missed before a save goes on without it.
ScriptRecovery::ScriptRecovery(const std::string& job_id, const Timeouts& timeouts, std::vector<TrainingCall> earlier)
    : saves_(outbox_, std::max(kMinute, 2 * timeouts.node)), trainings_(outbox_, job_id, std::move(earlier)) {}

void ScriptRecovery::begin_attempt() {
  attempt_ = {};
  saves_.begin_attempt();
  stop_.begin_attempt();
  trainings_.begin_attempt();
}

void ScriptRecovery::on_call(int agent, const HookCall& call, Milliseconds now) {
  const HookCaller caller{agent, call.connection};
  const Fields& fields = call.fields;
  const auto is = [&](std::string_view name, std::size_t count) { return fields.size() > count && fields[0] == name; };
  if (is("save", 6) || is("train", 6)) {
    on_party_call(caller, call, now);
  } else if (is("made", 1)) {
    saves_.on_made(caller, fields[1]);
  } else if (is("next", 0)) {
    saves_.on_next(caller, now);
  } else if (is("closed", 0)) {
    saves_.on_closed(caller);
  } else if (is("saved", 2)) {
    if (attempt_.is_stopped && attempt_.saved_at_stop.empty()) {
      attempt_.saved_at_stop = fields[1];
      outbox_.notices.push_back(format("saved '{}' before stopping", printable(fields[1])));
    }
    attempt_.last_save = now;
    newest_checkpoint_ = fields[1];
    saved_[fields[1]].insert(call.rank);
    savers_.insert(call.rank);
    trainings_.on_saved(fields[1]);
  } else if (is("usable", 1)) {
    trainings_.on_usable(caller, fields[1]);
  } else if (is("resumable", 4)) {
    trainings_.on_resumable(fields[1], {fields[2], number(fields[3]), fields[4]});
    outbox_.answer(caller, {"ok"});
  } else if (is("result", 2)) {
    trainings_.on_result(fields[1], fields[2]);
  } else if (is("trained", 1)) {
    // A script may answer a stop by ending its training early.
    if (!attempt_.is_stopped) trainings_.on_trained(fields[1]);
  } else if (is("loaded", 2)) {
    on_loaded(call.rank, fields);
  } else if (is("resume_failed", 2)) {
    if (!is_fault_of_machines(fields[2])) trainings_.note_failed_load(fields[1]);
  } else if (is("load_failed", 4)) {
    on_load_failed(caller, call.rank, fields);
  } else if (is("set_aside", 2)) {
    if (std::exchange(attempt_.has_set_aside, true)) return;
    outbox_.warnings.push_back(
        format("'{}' has failed to load twice; it is now '{}', so that the script falls back to the one before it",
               printable(fields[1]), printable(fields[2])));
  } else if (is("raised", 3)) {
    attempt_.raised.try_emplace(call.rank, Raised{fields[1], fields[2], fields[3]});
  } else if (is("reached", 1)) {
    attempt_.step = std::max(attempt_.step.value_or(0), number(fields[1]));
  } else if (is("signalled", 1)) {
    stop_.on_signalled(fields[1]);
  } else if (is("held", 3)) {
    stop_.on_held(agent, fields[1], number(fields[2]), number(fields[3]));
  }
}

void ScriptRecovery::on_party_call(const HookCaller& caller, const HookCall& call, Milliseconds now) {
  const Fields& fields = call.fields;
  const auto party = read_party(fields);
  if (!party) return outbox_.answer(caller, {});
  if (fields[0] == "save") return saves_.on_save(caller, {*party, fields[4], number(fields[5]), fields[6]}, now);
  stop_.on_training(caller.agent, *party);
  if (party->member == 0) attempt_.step.reset();
  // Ranks that each train by themselves make calls that look the same.
  const std::string identity = party->group == kJobGroup ? fields[4] : format("{}/{}", fields[4], call.rank);
  trainings_.on_train(caller, {*party, identity, fields[5], fields[6], {fields.begin() + 7, fields.end()}});
}

// A script may catch a failure to load, and try again in another way.
void ScriptRecovery::on_loaded(int rank, const Fields& fields) {
  const std::string& path = fields[1];
  if (fields[2] == "1" && !saved_.contains(path)) return;
  if (attempt_.loaded.empty()) attempt_.loaded = path;
  has_resumed_ = true;
  std::set<int>& failed = attempt_.failed_loaders[path];
  if (failed.erase(rank) > 0 && failed.empty()) trainings_.excuse_failed_load(path);
}

// Each node is asked, as each may have its own disk. One rank's own file stays, or only that rank would go back.
void ScriptRecovery::on_load_failed(const HookCaller& caller, int rank, const Fields& fields) {
  const bool is_checkpoint = fields[3] != "1" || saved_.contains(fields[1]);
  const bool is_twice = is_checkpoint && !is_fault_of_machines(fields[2]) && trainings_.note_failed_load(fields[1]);
  if (is_checkpoint) attempt_.failed_loaders[fields[1]].insert(rank);
  const bool is_shard = is_checkpoint && fields[3] == "1" && saved_.at(fields[1]) != savers_;
  const bool sets_aside = is_twice && !is_shard && fields[4] == "1" && !has_fallen_back_ &&
                          attempt_.asked_to_set_aside.insert(caller.agent).second;
  outbox_.answer(caller, {sets_aside ? "set_aside" : "ok"});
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
  if (newest_checkpoint_.empty()) {
    return format(
        "dlrun has seen no checkpoint: unless the script has one of its own kind, this attempt's {} is redone",
        rounded(ended - began));
  }
  return format(
      "dlrun cannot resume this script itself: if it loads '{}', {} of work is redone, and otherwise all of it",
      printable(newest_checkpoint_), rounded(ended - attempt_.last_save.value_or(began)));
}

}  // namespace dlrun
