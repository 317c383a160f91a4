#include "ctl/top_table.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "base/text.hpp"
#include "ctl/table.hpp"

namespace dlrun::ctl {
namespace {

using Status = nlohmann::json;

struct Column {
  const char* title;
  int need;  // The lowest is left out first.
};

constexpr std::array kColumns{
    Column{"NODE", 5},    Column{"RANK", 9},    Column{"GPU", 3},        Column{"STEP", 7},        Column{"STEP/S", 8},
    Column{"WAITING", 6}, Column{"GPU-USE", 4}, Column{"GPU-MEMORY", 2}, Column{"COLLECTIVES", 0}, Column{"STATE", 1}};
constexpr std::size_t kLongestNode = 20;
constexpr std::size_t kLongestGpu = 12;  // That much of a UUID tells a node's GPUs apart.
constexpr int kLeastHeightWithKeys = 6;
constexpr std::string_view kCheckpointLabel = "last checkpoint: ";

// A head of an earlier release has fewer keys.
bool has(const Status& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

std::string text_at(const Status& object, const char* key) {
  if (!has(object, key)) return "-";
  return object[key].is_string() ? printable(object[key].get<std::string>()) : object[key].dump();
}

// Three digits, or more before the point.
std::string rate_of(const Status& rank) {
  if (!has(rank, "steps_per_second")) return "-";
  const double rate = rank["steps_per_second"];
  return format("{:.{}f}", rate, rate < 1 ? 3 : rate < 10 ? 2 : rate < 100 ? 1 : 0);
}

Fields cells_of(const Status& rank) {
  const auto size_at = [&](const char* key) { return rounded_size(rank.at(key).get<std::int64_t>()); };
  return {text_at(rank, "host"),
          text_at(rank, "rank"),
          text_at(rank, "gpu").substr(0, kLongestGpu),
          text_at(rank, "step"),
          rate_of(rank),
          has(rank, "waiting_share") ? format("{:.0f}%", 100 * rank["waiting_share"].get<double>()) : "-",
          has(rank, "gpu_percent") ? text_at(rank, "gpu_percent") + "%" : "-",
          has(rank, "gpu_used_bytes") ? size_at("gpu_used_bytes") + "/" + size_at("gpu_total_bytes") : "-",
          text_at(rank, "collectives"),
          text_at(rank, "state")};
}

std::vector<ScreenLine> heading_of(const Status& status) {
  const auto age = static_cast<Milliseconds>(status.at("seconds").get<double>() * kSecond);
  std::vector<ScreenLine> lines{
      {format("job {}: {}, attempt {}, {}", text_at(status, "job_id"), text_at(status, "state"),
              text_at(status, "attempt"), rounded_span(age))},
      {.text = format("{}{}", kCheckpointLabel,
                      has(status, "last_checkpoint") ? text_at(status, "last_checkpoint") : "none"),
       .label_size = kCheckpointLabel.size()}};
  if (has(status, "last_checkpoint_suspect"))
    lines.push_back({"it is suspect: " + text_at(status, "last_checkpoint_suspect")});
  if (has(status, "delay")) lines.push_back({text_at(status, "delay")});
  if (const auto silent = status.at("silent_hosts").get<Fields>(); !silent.empty())
    lines.push_back({"no answer from " + printable(join_briefly(silent))});
  for (const Status& straggler : status.value("stragglers", Status::array())) {
    lines.push_back(
        {format("rank {} on {} keeps the others waiting", text_at(straggler, "rank"), text_at(straggler, "host"))});
  }
  return lines;
}

// The titles and these ranks, in the columns that are needed at least that much.
std::string table_of(const std::vector<Fields>& ranks, int least_need) {
  std::vector<Fields> rows(1 + ranks.size());
  for (std::size_t column = 0; column < kColumns.size(); ++column) {
    if (kColumns[column].need < least_need) continue;
    rows[0].emplace_back(kColumns[column].title);
    for (std::size_t row = 0; row < ranks.size(); ++row) rows[row + 1].push_back(ranks[row][column]);
  }
  return as_columns(rows);
}

}  // namespace

TopTable::TopTable(const std::string& status) {
  const Status parsed = Status::parse(status);
  heading_ = heading_of(parsed);
  for (const Status& rank : parsed.at("ranks")) {
    ranks_.push_back(cells_of(rank));
    has_rates_ |= has(rank, "step") || has(rank, "collectives");
  }
}

void TopTable::set_problem(const std::string& problem) { problem_ = printable(split(problem, '\n')[0]); }

std::string TopTable::as_text() const {
  std::string text;
  for (const ScreenLine& line : heading_) text += line.text + "\n";
  return ranks_.empty() ? text : text + "\n" + table_of(ranks_, 0);
}

std::size_t TopTable::heading_size(int height) const { return std::min<std::size_t>(heading_.size(), height / 3); }

int TopTable::page_size(int height) const {
  return std::max(1, height - static_cast<int>(heading_size(height)) - (height >= kLeastHeightWithKeys ? 2 : 1));
}

std::vector<ScreenLine> TopTable::as_screen(int width, int height, int first_rank) const {
  const int end_rank = std::min(rank_count(), first_rank + page_size(height));
  std::vector<Fields> shown(ranks_.begin() + first_rank, ranks_.begin() + end_rank);
  for (Fields& cells : shown) {
    if (cells[0].size() > kLongestNode) cells[0].replace(kLongestNode - 3, std::string::npos, "...");
  }
  std::string table;
  for (int need = 0; need < std::ssize(kColumns); ++need) {
    table = table_of(shown, need);
    if (std::ranges::all_of(split(table, '\n'), [&](auto line) { return std::ssize(line) <= width; })) break;
  }

  std::vector<ScreenLine> lines = heading_;
  if (!problem_.empty()) lines[0].text = problem_;
  lines.resize(heading_size(height));
  for (const auto line : split(trim(table), '\n'))
    lines.push_back({.text = std::string(line), .is_bar = lines.size() == heading_size(height)});
  if (height < kLeastHeightWithKeys) return lines;
  lines.resize(height);
  lines.back().text = "q quits";
  if (std::ssize(shown) < rank_count())
    lines.back().text = format("ranks {}-{} of {}; the arrows scroll, q quits", first_rank, end_rank - 1, rank_count());
  return lines;
}

}  // namespace dlrun::ctl
