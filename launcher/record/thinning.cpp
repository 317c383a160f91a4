#include "record/thinning.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "record/events.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kRecentOfEachKind = 50;

class Thinner {
 public:
  explicit Thinner(std::string_view journal) : events_(read_events(journal)) {
    for (const Event& event : events_) {
      size_ += lines_.emplace_back(as_line(event)).size();
      if (event.name == "resumed") resumed_.insert(text_at(event.fields, "path"));
      if (event.name == "launched") resumed_.insert(text_at(event.fields, "resumed_from"));
    }
  }

  std::string run(std::size_t size) {
    drop_superseded_findings();
    for (std::size_t before = 0; size_ > size && size_ != before;) {
      before = size_;
      for (const char* name : {"step", "alive", "message", "signal"}) drop_every_other(name);
      merge_checkpoints();
    }
    for (std::size_t at = 0; at < events_.size() && size_ > size; ++at) drop_details(at);
    std::string text;
    for (const auto& line : lines_) text += line;
    return text;
  }

 private:
  void set_line(std::size_t at, std::string line) {
    size_ = size_ - lines_[at].size() + line.size();
    lines_[at] = std::move(line);
  }

  std::vector<std::size_t> older_ones(std::string_view name) const {
    std::vector<std::size_t> found;
    for (std::size_t at = 0; at < events_.size(); ++at) {
      if (events_[at].name == name && !lines_[at].empty()) found.push_back(at);
    }
    found.resize(found.size() - std::min(found.size(), kRecentOfEachKind));
    return found;
  }

  bool is_last_of_head(std::size_t at) const {
    return at + 1 == events_.size() || events_[at + 1].name == "job" || events_[at + 1].name == "head";
  }

  void drop_superseded_findings() {
    bool has_later = false;
    for (std::size_t at = events_.size(); at-- > 0;) {
      has_later &= !is_last_of_head(at);
      if (events_[at].name == "findings" && std::exchange(has_later, true)) set_line(at, "");
    }
  }

  // A head's last event tells how long it lived.
  void drop_every_other(std::string_view name) {
    const auto found = older_ones(name);
    for (std::size_t index = 1; index < found.size(); index += 2) {
      if (!is_last_of_head(found[index])) set_line(found[index], "");
    }
  }

  // Whether only work has come between the two, so that the account treats all of that time alike.
  bool are_neighbours(std::size_t first, std::size_t second) const {
    return std::none_of(
        events_.begin() + std::ptrdiff_t(first), events_.begin() + std::ptrdiff_t(second),
        [](const Event& it) { return it.name == "stall" || it.name == "ended" || it.name == "attempt"; });
  }

  // Of a path that was saved again and again, only the last of an attempt can have been resumed from.
  std::set<std::size_t> resumed_checkpoints() const {
    std::set<std::size_t> kept;
    std::set<std::string> seen;
    for (std::size_t at = events_.size(); at-- > 0;) {
      if (events_[at].name == "attempt") seen.clear();
      const std::string path = events_[at].name == "checkpoint" ? text_at(events_[at].fields, "path") : "";
      if (!path.empty() && resumed_.contains(path) && seen.insert(path).second) kept.insert(at);
    }
    return kept;
  }

  // The later of two takes on the time and the count of the earlier.
  void merge_checkpoints() {
    const auto found = older_ones("checkpoint");
    const auto kept = resumed_checkpoints();
    for (std::size_t index = 1; index < found.size(); ++index) {
      if (kept.contains(found[index - 1]) || !are_neighbours(found[index - 1], found[index])) continue;
      const Event& earlier = events_[found[index - 1]];
      Event& later = events_[found[index]];
      const Milliseconds earlier_span = span_at(earlier.fields, "seconds");
      const Milliseconds later_span = span_at(later.fields, "seconds");
      const Milliseconds overlap = std::clamp<Milliseconds>(earlier.time - (later.time - later_span), 0, earlier_span);
      later.fields["seconds"] = as_seconds(earlier_span + later_span - overlap);
      later.fields["count"] =
          number_at(earlier.fields, "count").value_or(1) + number_at(later.fields, "count").value_or(1);
      set_line(found[index - 1], "");
      set_line(found[index], as_line(later));
      ++index;
    }
  }

  void drop_details(std::size_t at) {
    Json& fields = events_[at].fields;
    if (events_[at].name != "launched" && events_[at].name != "result") return;
    for (const char* key : {"hosts", "suspect_checkpoints"}) fields.erase(key);
    if (fields.contains("cause") && fields["cause"].is_object()) {
      for (const char* key : {"lines", "victims", "failed_alike", "stacks"}) fields["cause"][key] = Json::array();
      fields["cause"]["collective"] = nullptr;
    }
    set_line(at, as_line(events_[at]));
  }

  std::vector<Event> events_;
  std::vector<std::string> lines_;  // Empty for an event that is dropped.
  std::size_t size_ = 0;
  std::set<std::string> resumed_;
};

}  // namespace

std::string thin_out(std::string_view journal, std::size_t size) { return Thinner(journal).run(size); }

}  // namespace dlrun
