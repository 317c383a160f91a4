#include "terminal/prompts.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <set>

#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "os/spawn.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kTimeToGather = 100;  // Ranks tend to reach a breakpoint together.
// A step that takes longer may be waiting for a rank that waits for the prompt.
constexpr Milliseconds kTimeToStep = 2 * kSecond;
// A rank that has quit or died is about to end the job.
constexpr Milliseconds kTimeToEnd = 5 * kSecond;

WindowSize window_size() {
  winsize size{};
  ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
  return {size.ws_row, size.ws_col};
}

}  // namespace

Prompts::Prompts(Display& display, Descriptor keyboard, Milliseconds patience,
                 std::function<void(TerminalMessage)> send)
    : display_(display),
      send_(std::move(send)),
      patience_(patience),
      keys_(keyboard ? Watch(std::move(keyboard), [this] { read_keyboard(); }) : Watch()) {}

void Prompts::receive(FromPrompt message) {
  if (auto* wanted = std::get_if<PromptWanted>(&message.event)) return on_wanted({std::move(*wanted), message.id});
  if (!holder_ || holder_->id != message.id) {
    std::erase_if(waiting_, [&](const Prompt& it) { return it.id == message.id; });
    return;
  }
  handle_message(Overloaded{
                     [&](const PromptText& text) { on_text(text.bytes); },
                     [&](CommandWanted) {
                       wants_command_ = true;
                       answer_with_command();
                     },
                     [&](const PromptLeft& left) { on_left(left); },
                     Ignore<PromptWanted>(),
                 },
                 message.event);
}

void Prompts::on_wanted(Prompt prompt) {
  if (is_stepping_ && last_holder_->id.agent == prompt.id.agent && last_holder_->pid == prompt.pid) {
    is_stepping_ = false;
    turn_.stop();
    holder_ = std::move(prompt);
    return grant();
  }
  waiting_.push_back(std::move(prompt));
  if (!holder_ && !turn_.is_running()) turn_.start(kTimeToGather);
  if (!news_.is_running()) news_.start(5 * kTimeToGather);
}

void Prompts::on_text(const std::string& bytes) {
  keyboard_ == Keyboard::kTaken ? display_.write_prompt(bytes) : display_.write({holder_->rank, Stream::kOut, bytes});
  owes_shown_ = true;
  on_room();
}

void Prompts::on_room() {
  if (holder_ && display_.has_room() && std::exchange(owes_shown_, false)) tell(PromptShown{});
}

void Prompts::on_left(const PromptLeft& left) {
  last_holder_ = std::exchange(holder_, std::nullopt);
  display_.end_prompt();
  wants_command_ = owes_shown_ = false;
  first_command_.stop();
  sent_.erase(0, left.keys_received);
  typed_ = left.keys_unread + std::exchange(sent_, {}) + typed_;

  is_stepping_ = left.how == PromptLeft::How::kStep;
  if (left.how == PromptLeft::How::kContinue) return pass_turn();
  if (!is_stepping_) free_keyboard();
  turn_.start(is_stepping_ ? kTimeToStep : kTimeToEnd);
}

void Prompts::drop(int first, int end) {
  const auto is_among = [&](const Prompt& it) { return it.id.agent >= first && it.id.agent < end; };
  std::erase_if(waiting_, is_among);
  if (holder_ && is_among(*holder_)) on_left({});
}

void Prompts::drop_all() {
  drop(0, INT_MAX);
  free_keyboard();
  if (keys_) typed_.clear();
  turn_.stop();
  last_holder_.reset();
  is_stepping_ = has_input_ended_ = false;
}

// It goes round in the order of the ranks, so that a rank in a loop does not keep it.
void Prompts::pass_turn() {
  is_stepping_ = false;
  if (waiting_.empty()) return free_keyboard();
  const int last = last_holder_ ? last_holder_->rank : -1;
  const auto next =
      std::ranges::min_element(waiting_, {}, [&](const Prompt& it) { return std::pair(it.rank <= last, it.rank); });
  holder_ = std::move(*next);
  waiting_.erase(next);
  if (!has_input_ended_) {
    say(format("rank {} on {} is in the debugger at {}{}", holder_->rank, holder_->host, holder_->place,
               keys_ ? "; Ctrl-\\ ends the job" : ""));
  }
  name_those_waiting();
  grant();
}

void Prompts::grant() {
  if (keys_ && keyboard_ == Keyboard::kFree) {
    keyboard_ = Keyboard::kAskedFor;
    left_over_ = typed_.size();
    modes_.remember();
    write_all(keys_.descriptor(), {&kTakeKeyboard, 1});
    keys_.want({.read = true});
  }
  if (keys_ && keyboard_ != Keyboard::kTaken) return;
  tell(PromptGranted{keyboard_ == Keyboard::kTaken, window_size()});
  send_keys();
}

void Prompts::say(const std::string& text) {
  keys_ ? display_.say_on_screen(text) : display_.say(Verbosity::kNormal, text);
}

void Prompts::name_those_waiting() {
  news_.stop();
  if (!holder_ && is_stepping_) return news_.start(kTimeToGather);
  if (!holder_ || waiting_.empty() || has_input_ended_) return;
  std::set<int> ranks;
  for (const Prompt& prompt : waiting_) ranks.insert(prompt.rank);
  say(format("{} {} for the prompt; continue passes it on", describe_ranks({ranks.begin(), ranks.end()}),
             ranks.size() == 1 ? "waits" : "wait"));
}

void Prompts::read_keyboard() {
  std::array<char, 4096> buffer{};
  const auto count = read_some(keys_.descriptor(), buffer.data(), buffer.size());
  if (!count) return;
  typed_.append(buffer.data(), *count);
  const bool is_taken = std::erase(typed_, kKeyboardTaken) > 0;
  const Keyboard before = keyboard_;
  if (*count == 0) {
    keys_ = {};
    keyboard_ = Keyboard::kFree;
    typed_.clear();
    if (holder_) before == Keyboard::kTaken ? tell(PromptKeys{}) : grant();
  } else if (is_taken && before == Keyboard::kAskedFor) {
    keyboard_ = Keyboard::kAwaitsTypedAhead;
    send_(InputLineWanted{.is_typed_ahead = true});
  }
  send_keys();
}

void Prompts::on_typed_ahead(const std::string& lines) {
  typed_.insert(std::min(left_over_, typed_.size()), lines);
  if (keyboard_ != Keyboard::kAwaitsTypedAhead) return;
  keyboard_ = Keyboard::kTaken;
  if (holder_) grant();
}

void Prompts::send_keys() {
  if (!holder_ || keyboard_ != Keyboard::kTaken || typed_.empty()) return;
  sent_ += typed_;
  tell(PromptKeys{std::exchange(typed_, {}), window_size()});
}

void Prompts::free_keyboard() {
  if (std::exchange(keyboard_, Keyboard::kFree) != Keyboard::kFree) write_all(keys_.descriptor(), {&kFreeKeyboard, 1});
}

// A pipe that nobody writes to, as under CI or `ssh HOST dlrun`, must not keep the job waiting for days.
void Prompts::answer_with_command() {
  if (!holder_ || !wants_command_) return;
  if (typed_.empty() && !has_input_ended_) {
    if (!has_had_command_) first_command_.start(patience_);
    return send_(InputLineWanted{});
  }
  wants_command_ = false;
  tell(PromptCommand{std::exchange(typed_, {})});
}

void Prompts::on_input_line(std::string line) {
  if (keys_) return on_typed_ahead(line);
  first_command_.stop();
  has_had_command_ |= !line.empty();
  if (line.empty() && !std::exchange(has_input_ended_, true))
    display_.say(Verbosity::kQuiet, "the debugger quits, as dlrun has no terminal and gets no command on stdin");
  typed_ = std::move(line);
  answer_with_command();
}

}  // namespace dlrun
