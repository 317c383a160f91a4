#include "head/farewell.hpp"

#include <algorithm>

#include "ctl/protocol.hpp"
#include "os/own_lines.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kPause = 50;
constexpr Milliseconds kTimeToDrain = 5 * kSecond;
constexpr Milliseconds kTimeToAsk = 3 * kSecond;
constexpr Milliseconds kTimeToServe = 30 * kSecond;
constexpr Milliseconds kTimeToLeave = 5 * kSecond;

}  // namespace

Farewell::Farewell(Head& head, const Controller& controller, KeptOutput& output, std::function<void()> conclude_job)
    : head_(head), controller_(controller), output_(output), conclude_job_(std::move(conclude_job)) {}

void Farewell::on_request(const std::string& reader) {
  const Milliseconds now = monotonic_now();
  std::erase_if(readers_, [&](const auto& it) { return now > it.second + kLongestPoll + kTimeToAsk; });
  if (!reader.empty()) readers_[reader] = now;
}

bool Farewell::holds(const OrderEnvelope& order) {
  if (!std::holds_alternative<Dismiss>(order.message)) return false;
  if (stage_ == Stage::kIdle) {
    on_request("");
    enter(readers_.empty() ? Stage::kOver : Stage::kClearing);
  }
  return stage_ < Stage::kDismissing;
}

void Farewell::conclude(const Outcome& outcome, bool any_node_lost) {
  if (stage_ != Stage::kClearing && stage_ != Stage::kDraining) return head_.conclude(outcome, any_node_lost);
  outcome_ = outcome;
  any_node_lost_ = any_node_lost;
  enter(Stage::kServing);
  output_.wake_readers();
}

std::string Farewell::closing_for(const std::string& reader, std::int64_t offset) {
  if (!is_log_complete() || offset < output_.file().end() || readers_.erase(reader) == 0) return "";
  const int attempt = controller_.attempt().number();
  const bool has_error = outcome_.failure && !outcome_.failure->message.empty();
  return (has_error ? encode_entry({OutputEntry::Kind::kError, attempt, 0, "", with_hint(*outcome_.failure)}) : "") +
         encode_entry({OutputEntry::Kind::kEnd, attempt, 0, "", std::to_string(outcome_.exit_status())});
}

void Farewell::enter(Stage stage) {
  stage_ = stage;
  stage_began_ = monotonic_now();
  stage == Stage::kOver ? timer_.stop() : timer_.start(kPause);
}

void Farewell::advance() {
  const Milliseconds now = monotonic_now();
  const Milliseconds age = now - stage_began_;
  timer_.start(kPause);
  // In a deep tree, a node's last output may come after the news that it is cleared.
  const bool is_quiet = std::exchange(last_end_, output_.file().end()) == output_.file().end() &&
                        output_.has_all_back() && output_.file().has_room();
  const auto may_ask = [&](const auto& reader) { return now < std::max(reader.second, stage_began_) + kTimeToAsk; };

  if (stage_ == Stage::kClearing && controller_.are_all_cleared()) {
    enter(Stage::kDraining);
  } else if (stage_ == Stage::kDraining && (is_quiet || age >= kTimeToDrain)) {
    conclude_job_();
  } else if (stage_ == Stage::kServing && (std::ranges::none_of(readers_, may_ask) || age >= kTimeToServe)) {
    enter(Stage::kDismissing);
    head_.branches().send({kEveryAgent, Dismiss{}});
  } else if (stage_ == Stage::kDismissing && (head_.branches().all_done() || age >= kTimeToLeave)) {
    enter(Stage::kOver);
    head_.conclude(outcome_, any_node_lost_);
  }
}

}  // namespace dlrun
