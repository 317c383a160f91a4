#include "head/kept_output.hpp"

#include <algorithm>

#include "base/overloaded.hpp"
#include "os/own_lines.hpp"
#include "terminal/labels.hpp"

namespace dlrun {

using Kind = OutputEntry::Kind;

KeptOutput::KeptOutput(const Launch& launch, Handlers handlers)
    : style_(launch.style),
      handlers_(std::move(handlers)),
      file_({.on_progress = [this] { on_progress(); }, .warn = handlers_.warn}),
      prompts_(*this, Descriptor(), launch.settings.timeouts.start, handlers_.send),
      labeller_(make_labeller(style_, {})) {}

void KeptOutput::receive(HeadMessage message) {
  handle_message(Overloaded{
                     [&](const Output& output) { add_output(output, std::ssize(output.bytes)); },
                     [&](const Notice& notice) { say(notice.verbosity, notice.text); },
                     [&](AttemptStarted& started) {
                       prompts_.drop_all();
                       attempt_ = started.attempt;
                       has_attempt_ = true;
                       labeller_ = make_labeller(style_, std::move(started));
                       file_.open(handlers_.folders());
                     },
                     [&](InputWanted) { handlers_.send(Input{}); },
                     [&](FromPrompt& event) { prompts_.receive(std::move(event)); },
                     [&](InputLine& input) { prompts_.on_input_line(std::move(input.line)); },
                     [&](AgentsLost lost) { prompts_.drop(lost.first, lost.end); },
                     [&](const JobEnded& end) {
                       prompts_.drop_all();
                       file_.open(handlers_.folders());
                       if (end.failure) add_error(*end.failure);
                       owes_flushed_ = true;
                       on_progress();
                     },
                     [&](const FinalNotice& notice) {
                       std::visit(Overloaded{[&](const std::string& text) {
                                               add({Kind::kNotice, attempt_, 0, "", text});
                                             },
                                             [&](const Error& error) { add_error(error); }},
                                  notice.content);
                     },
                     [&](Exit exit) {
                       add({Kind::kEnd, attempt_, 0, "", std::to_string(exit.status)});
                       if (!is_abandoned_) file_.flush();
                     },
                 },
                 message);
}

void KeptOutput::say(Verbosity verbosity, std::string_view text) {
  if (verbosity <= style_.verbosity && !text.empty())
    add({verbosity == Verbosity::kQuiet ? Kind::kWarning : Kind::kNotice, attempt_, 0, "", std::string(text)});
}

void KeptOutput::add_output(const Output& output, std::int64_t output_bytes) {
  std::string label = style_.timestamp ? present_stamp() : "";
  if (labeller_) label += labeller_(output.rank, output.stream);
  add({output.stream == Stream::kOut ? Kind::kOut : Kind::kErr, output.attempt, output.rank, std::move(label),
       output.bytes},
      output_bytes);
}

void KeptOutput::add_error(const Error& error) {
  if (!error.message.empty()) add({Kind::kError, attempt_, 0, "", with_hint(error)});
}

void KeptOutput::add(const OutputEntry& entry, std::int64_t output_bytes) {
  if (is_abandoned_) {
    taken_ += output_bytes;
    return on_progress();
  }
  awaited_.push_back({encode_entry(entry), output_bytes});
  handlers_.replicate(awaited_.back().entry);
}

void KeptOutput::on_replicated(std::int64_t offset, std::string_view bytes) {
  const std::int64_t known = std::max<std::int64_t>(file_.end() - offset, 0);
  if (is_abandoned_ || known >= std::ssize(bytes)) return;
  bytes.remove_prefix(known);
  if (!has_attempt_) {
    for (const OutputEntry& entry : earlier_.add(offset + known, bytes)) attempt_ = std::max(attempt_, entry.attempt);
  }
  file_.write(offset + known, bytes);
  note_returned(bytes);
  wake_readers();
  on_progress();
}

// Counting bytes would not do, as an earlier head's entries may still come while this one's are awaited.
void KeptOutput::note_returned(std::string_view bytes) {
  while (!bytes.empty() && !awaited_.empty()) {
    const std::string_view part = bytes.substr(0, bytes.find(kEntryStart, 1));
    bytes.remove_prefix(part.size());
    if (part[0] == kEntryStart) matched_ = 0;
    const std::string_view entry = awaited_.front().entry;
    matched_ =
        matched_ && entry.substr(*matched_).starts_with(part) ? std::optional(*matched_ + part.size()) : std::nullopt;
    if (matched_ != entry.size()) continue;
    matched_.reset();
    taken_ += awaited_.front().output_bytes;
    awaited_.pop_front();
  }
}

void KeptOutput::abandon() {
  is_abandoned_ = true;
  file_.abandon();
  for (const Awaited& awaited : std::exchange(awaited_, {})) taken_ += awaited.output_bytes;
  wake_readers();
  on_progress();
}

void KeptOutput::on_progress() {
  prompts_.on_room();
  if (taken_ > 0 && file_.has_room()) handlers_.send(OutputTaken{std::exchange(taken_, 0)});
  if (awaited_.empty() && file_.is_settled() && std::exchange(owes_flushed_, false)) handlers_.send(Flushed{});
}

void KeptOutput::read(std::int64_t offset, Milliseconds patience, std::function<void(LogPiece)> on_done) {
  const int number = ++last_reader_;
  Reader reader{offset, std::move(on_done), Timer([this, number] { wake(number); })};
  readers_.emplace(number, std::move(reader)).first->second.patience.start(patience);
  if (offset < file_.end() || is_abandoned_) wake(number);
}

void KeptOutput::wake_readers() {
  while (!readers_.empty()) wake(readers_.begin()->first);
}

void KeptOutput::wake(int reader) {
  Reader woken = std::move(readers_.extract(reader).mapped());
  if (woken.offset >= file_.end() || is_abandoned_) return woken.on_done({woken.offset});
  file_.read(woken.offset, std::move(woken.on_done));
}

}  // namespace dlrun
