#include "features/preload/standbys.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "net/secret.hpp"
#include "os/background.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "write_guard/contract.hpp"

namespace dlrun {
namespace {

// The ranks' own start comes first.
constexpr Milliseconds kTimeToSettle = kSecond;
constexpr Milliseconds kMemoryCheck = 250;
constexpr Milliseconds kTimeAfterShortage = kMinute;

// About what PyTorch and a framework take, apart from the libraries that they share with the ranks.
constexpr std::int64_t kSizeOfOne = std::int64_t{512} << 20U;
constexpr std::int64_t kLargestReserve = std::int64_t{16} << 30U;

bool has_memory_for(std::int64_t count) {
  return std::ranges::all_of(memory_rooms(), [count](const MemoryRoom& room) {
    return room.available - count * kSizeOfOne >= std::min(room.total / 5, kLargestReserve);
  });
}

bool begins_with(const ImportRecord& record, const ImportRecord& start) {
  return record.size() >= start.size() && std::equal(start.begin(), start.end(), record.begin());
}

}  // namespace

Standbys::Standbys(AgentContext& agent) : report_(agent.report), timer_([this] { advance(); }) {
  agent.on_leave.emplace_back([this] {
    for (Slot& slot : slots_) {
      if (!slot.standby) continue;
      temporaries_[slot.standby->pid()] = slot.standby->take_temporaries();
      slot.standby->on_exit();
    }
    for (const auto& [pid, folders] : temporaries_) std::ranges::for_each(folders, remove_tree);
  });
}

void Standbys::expect(const PreloadSetup& setup, std::vector<RankStart> ranks, bool is_spare) {
  setup_ = setup;
  for (std::size_t index = ranks.size(); index < slots_.size(); ++index) drop(slots_[index].standby);
  slots_.resize(ranks.size());
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    Environment& variables = ranks[index].command.environment;
    if (variables.contains(guard::kVariable)) variables[guard::kVariable] = "r1:0";  // It reports to nobody.
    slots_[index].name = format("{}rank {}", is_spare ? "spare " : "", variables["RANK"]);
    slots_[index].basis = std::move(ranks[index]);
  }
}

void Standbys::learn(int local_rank, const ImportRecord& record) {
  if (local_rank >= std::ssize(slots_)) return;
  Slot& slot = slots_[local_rank];
  if (begins_with(slot.record, record)) return;
  if (!begins_with(record, slot.record)) drop(slot.standby);
  if (slot.record.empty()) next_start_ = std::max(next_start_, monotonic_now() + kTimeToSettle);
  slot.record = record;
  if (slot.standby) slot.standby->follow(fit_part(slot));
  if (!timer_.is_running()) timer_.start(kMemoryCheck);
}

// The order of the imports is kept, so all that follows an unfit one is left out too.
ImportRecord Standbys::fit_part(const Slot& slot) const {
  const auto is_unfit = [this](const ImportEvent& event) { return unfit_modules_.contains(event.module); };
  return {slot.record.begin(), std::ranges::find_if(slot.record, is_unfit)};
}

bool Standbys::covers(int local_rank, const RankStart& rank, const std::vector<std::string>& modules) const {
  if (local_rank >= std::ssize(slots_)) return false;
  const Slot& slot = slots_[local_rank];
  const auto has = [&](const std::string& module) { return std::ranges::count(slot.modules, module) > 0; };
  return slot.standby && slot.is_ready && slot.standby->suits(rank) && std::ranges::all_of(modules, has);
}

std::optional<Child> Standbys::release(int local_rank, const RankStart& rank, Streams streams) {
  if (local_rank >= std::ssize(slots_) || !slots_[local_rank].standby) return std::nullopt;
  Slot& slot = slots_[local_rank];
  if (slot.is_unfit || !slot.standby->suits(rank)) return std::nullopt;
  processes_.erase(slot.standby->pid());
  return released_.emplace_back(std::move(slot.standby))->release(rank, streams);
}

void Standbys::clear() {
  for (Slot& slot : slots_) drop(slot.standby);
  slots_.clear();
}

void Standbys::drop(std::unique_ptr<Standby>& standby) {
  if (standby && standby->pid() != 0) temporaries_[standby->pid()] = standby->take_temporaries();
  standby.reset();
}

void Standbys::on_exit(pid_t pid, int wait_status) {
  if (processes_.erase(pid) == 0) return;
  if (trial_ && trial_->pid() == pid) {
    trial_->on_exit();
    trial_.reset();
    python_obeys_ = false;
    say("no standby: this node's Python does not let dlrun in");
  }
  for (Slot& slot : slots_) {
    if (!slot.standby || slot.standby->pid() != pid) continue;
    temporaries_[pid] = slot.standby->take_temporaries();
    slot.standby->on_exit();
    slot.standby.reset();
    slot.has_died = true;  // Perhaps for its memory, so it is not replaced in this attempt.
    say("a standby " + describe_wait_status(wait_status));
  }
  if (auto left = temporaries_.extract(pid); left && !left.mapped().empty())
    run_detached([folders = std::move(left.mapped())] { std::ranges::for_each(folders, remove_tree); });
}

void Standbys::accept_callers() {
  while (Descriptor socket = accept_own_user(listener_.descriptor())) {
    const pid_t caller = process_at_other_end(socket.get());
    if (trial_ && trial_->pid() == caller) {
      trial_.reset();
      python_obeys_ = true;
      timer_.start(0);
    }
    const auto is_callers = [caller](const Slot& slot) { return slot.standby && slot.standby->pid() == caller; };
    if (const auto slot = std::ranges::find_if(slots_, is_callers); slot != slots_.end()) {
      slot->standby->on_called(std::move(socket));
      slot->standby->follow(fit_part(*slot));
    }
  }
}

void Standbys::on_frame(int local_rank, const Fields& fields) {
  const std::string& kind = fields[0];
  const std::string text = printable(fields[1]);
  if (kind == "released") return say(text);
  if (local_rank >= std::ssize(slots_) || !slots_[local_rank].standby) return;
  Slot& slot = slots_[local_rank];
  if (kind == "importing") slot.modules.push_back(fields[1]);
  if (kind != "temporary") slot.is_ready = kind == "ready" || kind == "stopped";
  if (kind == "ready") say(format("the standby of {} has imported up to {}", slot.name, text));
  if (kind == "stopped") say(format("the standby of {} waits {}", slot.name, text));
  if (kind != "unfit") return;
  slot.has_died = slot.modules.empty();
  if (!slot.has_died && unfit_modules_.insert(slot.modules.back()).second)
    say(format("standbys leave {} to the ranks: its import {}", printable(slot.modules.back()), text));
  slot.is_unfit = true;
  timer_.start(0);
}

void Standbys::advance() {
  std::vector<int> wanted;
  for (int local_rank = 0; local_rank < std::ssize(slots_); ++local_rank) {
    Slot& slot = slots_[local_rank];
    if (std::exchange(slot.is_unfit, false)) drop(slot.standby);
    const auto is_module = [](const ImportEvent& event) { return !event.module.empty(); };
    if (!slot.standby && !slot.has_died && std::ranges::any_of(fit_part(slot), is_module)) wanted.push_back(local_rank);
  }
  const bool has_any = std::ranges::any_of(slots_, [](const Slot& slot) { return slot.standby != nullptr; });
  if (python_obeys_ == false || (wanted.empty() && !has_any)) return;
  timer_.start(kMemoryCheck);
  if (monotonic_now() < next_start_ || trial_) wanted.clear();
  if ((has_any || !wanted.empty()) && !has_memory_for(std::ssize(wanted))) {
    for (Slot& slot : slots_) drop(slot.standby);
    next_start_ = monotonic_now() + kTimeAfterShortage;
    return say("no standby: memory is short");
  }
  try {
    for (const int local_rank : wanted) start(local_rank);
  } catch (const std::system_error& error) {
    next_start_ = monotonic_now() + kTimeAfterShortage;
    say(format("no standby: {}", error.what()));
  }
}

void Standbys::start(int local_rank) {
  if (!listener_) {
    address_ = format("dlrun-standby-{:016x}", random_id());
    listener_ = Watch(listen_on_abstract_address(address_), [this] { accept_callers(); });
    listener_.want({.read = true});
  }
  if (trial_) return;
  Slot& slot = slots_[local_rank];
  slot.is_ready = false;
  slot.modules.clear();
  auto& standby = python_obeys_ ? slot.standby : trial_;
  standby =
      std::make_unique<Standby>(setup_, python_obeys_ ? slot.basis : without_program(setup_, slot.basis), address_,
                                [this, local_rank](const Fields& fields) { on_frame(local_rank, fields); });
  processes_.insert(standby->pid());
}

}  // namespace dlrun
