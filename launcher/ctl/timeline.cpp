#include "ctl/timeline.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "ctl/summary.hpp"
#include "record/report.hpp"

namespace dlrun::ctl {
namespace {

constexpr double kLeft = 130;
constexpr double kRight = 985;
constexpr double kWidth = 1000;
constexpr double kRow = 22;
constexpr double kBar = 16;
constexpr double kChart = 70;
constexpr double kGap = 10;
constexpr double kLetter = 7;  // About.
constexpr std::size_t kMostNodeRows = 16;
constexpr std::size_t kLongestLabel = 18;
constexpr Milliseconds kMostTicks = 10;

std::string number(double value) { return format("{:.1f}", value); }

std::string blamed_host(const PastAttempt& attempt) { return text_at(attempt.result.value("cause", Json()), "host"); }

std::string first_line_of(const PastAttempt& attempt) {
  const std::string message = text_at(attempt.result, "message");
  return message.substr(0, message.find('\n'));
}

struct NodeRow {
  std::vector<std::string> hosts;
  std::set<std::size_t> attempts;
};

// In a large job, the nodes that had the same attempts and no blame share a row.
std::vector<NodeRow> node_rows(const History& history) {
  std::vector<std::string> hosts;
  std::map<std::string, std::set<std::size_t>> attempts_of;
  std::set<std::string> blamed;
  for (std::size_t index = 0; index < history.attempts.size(); ++index) {
    blamed.insert(blamed_host(history.attempts[index]));
    for (const auto& host : history.attempts[index].hosts) {
      if (!attempts_of.contains(host)) hosts.push_back(host);
      attempts_of[host].insert(index);
    }
  }
  std::vector<NodeRow> rows;
  std::map<std::set<std::size_t>, std::size_t> shared;
  for (const auto& host : hosts) {
    const bool shares = hosts.size() > kMostNodeRows && !blamed.contains(host);
    const std::size_t row = shares ? shared.try_emplace(attempts_of[host], rows.size()).first->second : rows.size();
    if (row == rows.size()) rows.push_back({{}, attempts_of[host]});
    rows[row].hosts.push_back(host);
  }
  return rows;
}

struct Rate {
  Span span;
  double steps_per_second = 0;
};

// A script without a framework may still give its checkpoints steps.
std::vector<Rate> rates_of(const PastAttempt& attempt) {
  auto steps = attempt.steps;
  for (const auto& checkpoint : attempt.checkpoints) {
    if (attempt.steps.empty() && checkpoint.step) steps.push_back({checkpoint.saving.end, *checkpoint.step});
  }
  std::vector<Rate> rates;
  for (std::size_t index = 1; index < steps.size(); ++index) {
    const Span span{steps[index - 1].time, steps[index].time};
    const std::int64_t made = steps[index].step - steps[index - 1].step;
    if (span.end > span.begin && made >= 0)
      rates.push_back({span, static_cast<double>(made) / as_seconds(span.end - span.begin)});
  }
  return rates;
}

class Drawing {
 public:
  explicit Drawing(const History& history) : history_(history) {}

  Element draw(const Account& account) {
    draw_time(account);
    draw_attempts();
    y_ += kGap;
    for (const NodeRow& row : node_rows(history_)) draw_node(row);
    y_ += kGap;
    draw_checkpoints();
    draw_rates();
    draw_axis();
    svg_.attributes = {{"viewBox", format("0 0 {} {}", kWidth, y_)}, {"role", "img"}, {"aria-label", "Timeline"}};
    return std::move(svg_);
  }

 private:
  Milliseconds total() const { return std::max<Milliseconds>(history_.time.end - history_.time.begin, 1); }

  double x_of(Milliseconds time) const {
    return kLeft + (kRight - kLeft) * as_seconds(time - history_.time.begin) / as_seconds(total());
  }

  void text(double x, double y, const char* style, std::string words) {
    svg_.add("text", {{"x", number(x)}, {"y", number(y)}, {"class", style}}, std::move(words));
  }

  void label(const std::string& name, const std::string& more = "") {
    const std::size_t room = kLongestLabel - more.size();
    text(kLeft - kGap, y_ + kBar - 4, "label", (name.size() > room ? name.substr(0, room - 1) + "…" : name) + more);
  }

  void bar(Span span, const std::string& style, std::string tip) {
    const double width = std::max(1.0, x_of(span.end) - x_of(span.begin));
    svg_.add("rect", {{"x", number(x_of(span.begin))},
                      {"y", number(y_)},
                      {"width", number(width)},
                      {"height", number(kBar)},
                      {"class", style}})
        .add("title", {}, std::move(tip));
  }

  void mark(Milliseconds time, const char* shape, const char* style, std::string tip) {
    svg_.add("path", {{"d", format("M{:.1f} {:.1f}{}", x_of(time), y_ + kBar / 2, shape)}, {"class", style}})
        .add("title", {}, std::move(tip));
  }

  void draw_time(const Account& account) {
    label("time");
    for (const auto& [span, use] : account.periods) {
      bar(span, kUses.at(static_cast<std::size_t>(use)).key,
          format("{}: {}", account.words_for(use), describe_roughly(span.end - span.begin)));
    }
    y_ += kRow;
  }

  void draw_attempts() {
    label("attempts");
    for (const PastAttempt& attempt : history_.attempts) {
      const std::string status = status_of(history_, attempt);
      const std::string words = format("{}: {}", label_of(attempt), status);
      bar({attempt.began, attempt.over}, status == "failed" || status == "lost" ? "attempt failed" : "attempt",
          format("{}\n{}", words, first_line_of(attempt)));
      if (x_of(attempt.over) - x_of(attempt.began) > kLetter * static_cast<double>(words.size()))
        text(x_of(attempt.began) + 5, y_ + kBar - 4, "inside", words);
    }
    y_ += kRow;
  }

  void draw_node(const NodeRow& row) {
    label(row.hosts.front(), row.hosts.size() > 1 ? format(" +{}", row.hosts.size() - 1) : "");
    for (const std::size_t index : row.attempts) {
      const PastAttempt& attempt = history_.attempts[index];
      const Milliseconds end =
          attempt.ending && index + 1 < history_.attempts.size() ? attempt.ending->end : attempt.over;
      bar({attempt.launched.value_or(attempt.began), end}, "node",
          format("{} in {}", join_briefly(row.hosts), label_of(attempt)));
    }
    for (const PastAttempt& attempt : history_.attempts) {
      if (attempt.ending && blamed_host(attempt) == row.hosts.front())
        mark(std::max(attempt.began, attempt.ending->begin), "m-5 -5l10 10m0 -10l-10 10", "fault",
             first_line_of(attempt));
    }
    y_ += kRow;
  }

  void draw_checkpoints() {
    label("checkpoints");
    for (const PastAttempt& attempt : history_.attempts) {
      for (const auto& [path, step, saving, count] : attempt.checkpoints) {
        mark(saving.end, "m-4 0l4 -5l4 5l-4 5z", "checkpoint",
             format("{}{}: {}", path, count > 1 ? format(" and {} before it", count - 1) : "",
                    describe_roughly(saving.end - saving.begin)));
      }
    }
    y_ += kRow + kGap;
  }

  void draw_rates() {
    std::vector<std::vector<Rate>> all;
    double highest = 0;
    for (const PastAttempt& attempt : history_.attempts) {
      for (const Rate& rate : all.emplace_back(rates_of(attempt))) highest = std::max(highest, rate.steps_per_second);
    }
    if (highest == 0) return;
    text(kLeft - kGap, y_ + 4, "label faint", highest < 100 ? format("{:.3g}", highest) : format("{:.0f}", highest));
    text(kLeft - kGap, y_ + kChart / 2 + 4, "label", "steps a second");
    text(kLeft - kGap, y_ + kChart, "label faint", "0");
    for (const auto& rates : all) {
      std::string line;
      for (const auto& [span, rate] : rates) {
        line += format("{}{:.1f} {:.1f}H{:.1f}", line.empty() ? 'M' : 'L', x_of(span.begin),
                       y_ + kChart * (1 - rate / highest), x_of(span.end));
      }
      if (!line.empty()) svg_.add("path", {{"d", line}, {"class", "rate"}});
    }
    y_ += kChart;
  }

  void draw_axis() {
    Milliseconds tick = 100;
    for (const Milliseconds longer :
         {500L, kSecond, 2 * kSecond, 5 * kSecond, 10 * kSecond, 30 * kSecond, kMinute, 2 * kMinute, 5 * kMinute,
          10 * kMinute, 30 * kMinute, kHour, 3 * kHour, 6 * kHour}) {
      if (total() > tick * kMostTicks) tick = longer;
    }
    while (total() > tick * kMostTicks) tick *= 2;
    std::string grid = format("M{} {:.1f}H{}", kLeft, y_, kRight);
    for (Milliseconds time = 0; time <= total(); time += tick) {
      const double x = x_of(history_.time.begin + time);
      grid += format("M{:.1f} 0V{:.1f}", x, y_ + 4);
      text(x, y_ + kBar, "tick faint", time % kMinute == 0 ? describe_duration(time) : describe_roughly(time));
    }
    svg_.children.insert(svg_.children.begin(), {"path", {{"d", grid}, {"class", "grid"}}});
    y_ += kRow;
  }

  const History& history_;
  Element svg_{"svg"};
  double y_ = 4;
};

}  // namespace

Element draw_timeline(const History& history, const Account& account) { return Drawing(history).draw(account); }

}  // namespace dlrun::ctl
