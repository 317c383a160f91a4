#include "workers/user_signals.hpp"

#include <csignal>

#include "os/paths.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

// A process that has woken in sigtimedwait shows no sign of its wait until it has had its turn on a CPU. Nor
// does one that is starting a child show what it expects.
constexpr int kTries = 10;
constexpr Milliseconds kPause = 20;

// With a trap on EXIT, bash catches every fatal signal, only to run that trap and die. Nothing shows whether it has
// another trap for this one. Nobody traps SIGVTALRM.
bool is_bash_with_exit_trap(pid_t pid) {
  return name_of(program_of_process(pid)).starts_with("bash") && reception_of(pid, SIGVTALRM) == Reception::kCatches;
}

// A data loader's processes inherit the handler, and must not run it too.
bool signal_outermost(pid_t pid, int signal) {
  const Reception reception = reception_of(pid, signal);
  if (reception == Reception::kUnclear) return false;
  const bool expects = reception == Reception::kCatches || reception == Reception::kReads;
  if (expects && !is_bash_with_exit_trap(pid)) return kill(pid, signal) == 0;
  bool passed = false;
  for (const pid_t child : list_children_of(pid)) passed |= signal_outermost(child, signal);
  return passed;
}

}  // namespace

UserSignals::UserSignals(const Workers& workers, std::function<void(int)> on_unheard)
    : workers_(workers), on_unheard_(std::move(on_unheard)), retry_([this] { deliver(); }) {}

void UserSignals::pass(int signal) {
  Delivery& delivery = deliveries_[signal] = {};
  for (const auto& [pid, rank] : workers_.ranks_by_process()) delivery.ranks.insert(pid);
  deliver();
}

void UserSignals::deliver() {
  const auto running = workers_.ranks_by_process();
  for (auto next = deliveries_.begin(); next != deliveries_.end();) {
    const int signal = next->first;
    Delivery& delivery = next->second;
    std::erase_if(delivery.ranks, [&](pid_t rank) {
      if (!running.contains(rank)) return true;
      const pid_t program = workers_.program_of(rank);
      return signal_outermost(program, signal) || reception_of(program, signal) == Reception::kIgnores;
    });
    const bool is_over = delivery.ranks.empty() || ++delivery.tries == kTries;
    if (is_over && !delivery.ranks.empty()) on_unheard_(signal);
    next = is_over ? deliveries_.erase(next) : std::next(next);
  }
  if (!deliveries_.empty()) retry_.start(kPause);
}

}  // namespace dlrun
