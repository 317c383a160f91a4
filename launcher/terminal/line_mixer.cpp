#include "terminal/line_mixer.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/format.hpp"

namespace dlrun {
namespace {

constexpr std::int64_t kPause = 30 / LineMixer::kTick;
constexpr std::int64_t kLongPause = kSecond / LineMixer::kTick;
constexpr std::int64_t kLongestWait = 2 * kSecond / LineMixer::kTick;
constexpr std::size_t kLongLine = std::size_t{1} << 20;
constexpr std::size_t kMostWaitingBytes = std::size_t{32} << 20;
constexpr std::size_t kStdioBlock = 4096;

std::size_t length_of_whole_lines(std::string_view text) {
  const void* last = text.empty() ? nullptr : memrchr(text.data(), '\n', text.size());
  return last == nullptr ? 0 : static_cast<const char*>(last) - text.data() + 1;
}

bool has_return(std::string_view text) { return text.find('\r') != std::string_view::npos; }

}  // namespace

LineMixer::LineMixer(bool label) {
  if (label) labeller_ = [](int rank, Stream) { return format("[{}] ", rank); };
}

void LineMixer::add(int rank, Stream stream, std::string_view bytes) {
  const Source source{rank, stream};
  const bool ended = bytes.empty();
  std::size_t whole = length_of_whole_lines(bytes);
  const bool cut = bytes.size() % kStdioBlock == 0;
  last_arrival_ = now_;

  if (whole > 0 && !open_) {  // The usual case, without a copy.
    if (const auto earlier = waiting_.extract(source)) {
      waiting_bytes_ -= earlier.mapped().text.size();
      emit(source, earlier.mapped().text);
    }
    emit(source, bytes.substr(0, whole));
    bytes.remove_prefix(std::exchange(whole, 0));
    if (bytes.empty()) return;
  }

  Waiting& waiting = waiting_.try_emplace(source, Waiting{.since = now_}).first->second;
  if (whole > 0) waiting.whole = waiting.text.size() + whole;
  waiting.redraws = (waiting.redraws && whole == 0) || has_return(bytes.substr(whole));
  waiting.cut = cut;
  waiting.ended = ended;
  waiting.text += bytes;
  waiting_bytes_ += bytes.size();

  const bool was_open = open_ && open_->source == source;
  serve(source);
  if ((was_open && (!open_ || open_->ended)) || waiting_bytes_ > kMostWaitingBytes) serve_all();
}

void LineMixer::tick() {
  ++now_;
  serve_all();
}

void LineMixer::flush() {
  for (auto& [source, waiting] : waiting_) waiting.ended = true;
  if (open_) open_->ended = true;
  serve_all();
  ended_early_.clear();
}

void LineMixer::serve_all() {
  std::vector<std::pair<std::int64_t, Source>> oldest_first;
  oldest_first.reserve(waiting_.size());
  for (const auto& [source, waiting] : waiting_) oldest_first.emplace_back(waiting.since, source);
  std::sort(oldest_first.begin(), oldest_first.end());
  for (const auto& [since, source] : oldest_first) serve(source);
}

void LineMixer::serve(Source source) {
  Waiting& waiting = waiting_.at(source);
  const bool continues = open_ && open_->source == source && !open_->ended;
  const bool all = (continues && waiting.whole == 0) || waiting.ended || (waiting.whole == 0 && is_ripe(waiting));
  const std::size_t length = all ? waiting.text.size() : waiting.whole;
  if (length > 0) {
    if (open_ && !continues) {
      if (!must_yield_to(waiting)) return;
      end_open_line(waiting);
    }
    const bool redraws = waiting.redraws || (continues && open_->redraws);
    emit(source, std::string_view(waiting.text).substr(0, length));
    open_.reset();
    if (length > waiting.whole) open_ = OpenLine{source, now_, redraws};
    waiting.text.erase(0, length);
    waiting.whole = 0;
    waiting.since = now_;
    waiting_bytes_ -= length;
  }
  if (waiting.ended && open_ && open_->source == source) open_->ended = true;
  if (waiting.text.empty()) waiting_.erase(source);
}

bool LineMixer::is_ripe(const Waiting& waiting) const {
  if (waiting.text.size() > kLongLine || waiting_bytes_ > kMostWaitingBytes) return true;
  const std::int64_t age = now_ - waiting.since;
  if (waiting.redraws) return age >= kPause;
  return !waiting.cut && (now_ - last_arrival_ >= kPause || age >= kLongPause);
}

bool LineMixer::must_yield_to(const Waiting& waiting) const {
  if (open_->ended || open_->redraws || waiting_bytes_ > kMostWaitingBytes) return true;
  const std::int64_t age = now_ - waiting.since;
  return now_ - open_->last_progress >= kLongPause || age >= kLongestWait;
}

void LineMixer::end_open_line(const Waiting& next) {
  // Bars draw over each other, as they would on a terminal of their own. A line for each update would flood the log.
  const bool overdraws =
      open_->redraws && next.redraws && next.whole == 0 && (last_byte_ == '\r' || next.text.starts_with('\r'));
  if (!overdraws) {
    merged_ += last_byte_ = '\n';
    if (!open_->ended) ended_early_.insert(open_->source);
  }
  open_.reset();
}

void LineMixer::emit(Source source, std::string_view text) {
  if (ended_early_.erase(source) > 0 && text.starts_with('\n')) text.remove_prefix(1);
  if (text.empty()) return;
  if (source.first == kOwnRank || (!labeller_ && stamp_.empty())) {
    merged_ += text;
  } else {
    emit_with_prefix(labeller_ ? stamp_ + labeller_(source.first, source.second) : stamp_, text);
  }
  last_byte_ = text.back();
}

// A carriage return starts the line afresh, so the prefix is drawn again after it.
void LineMixer::emit_with_prefix(const std::string& prefix, std::string_view text) {
  const bool any_return = has_return(text);
  std::size_t used = merged_.size();
  const auto append = [&](std::string_view bytes) {  // The string's own takes three calls, and there are two a line.
    if (merged_.size() < used + bytes.size()) merged_.resize(used + bytes.size() + text.size() + text.size() / 8);
    std::memcpy(&merged_[used], bytes.data(), bytes.size());
    used += bytes.size();
  };
  while (!text.empty()) {
    const std::size_t end = any_return ? text.find_first_of("\r\n") : text.find('\n');
    const std::string_view piece = text.substr(0, std::min(end, text.size() - 1) + 1);
    const bool at_start = last_byte_ == '\n' || (last_byte_ == '\r' && piece != "\n");
    if (at_start && piece != "\r") append(prefix);
    append(piece);
    last_byte_ = piece.back();
    text.remove_prefix(piece.size());
  }
  merged_.resize(used);
}

}  // namespace dlrun
