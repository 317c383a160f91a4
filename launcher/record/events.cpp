#include "record/events.hpp"

#include <algorithm>
#include <chrono>
#include <climits>
#include <cmath>
#include <ctime>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr int kDeepestValue = 32;  // Copying a value is recursive.
constexpr double kLongestSpan = 1e10;

std::optional<Milliseconds> read_timestamp(const std::string& text) {
  std::tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S.", &parts);
  const std::string_view fraction = rest == nullptr ? "" : rest;
  const auto milliseconds = fraction.size() == 4 ? parse_natural(fraction.substr(0, 3)) : std::nullopt;
  if (!milliseconds || parts.tm_year < 70) return std::nullopt;
  return timegm(&parts) * kSecond + *milliseconds;
}

const Json& value_at(const Json& object, const char* key) {
  static const Json kAbsent;
  return object.contains(key) ? object.at(key) : kAbsent;
}

}  // namespace

std::string as_line(const Event& event) {
  const std::string rest = event.fields.empty() ? "}" : "," + dump_json(event.fields).substr(1);
  return format(R"({{"time":"{}","event":{},"attempt":{}{})", as_timestamp(event.time), dump_json(event.name),
                event.attempt, rest) +
         '\n';
}

std::vector<Event> read_events(std::string_view journal) {
  const auto is_shallow = [](int depth, Json::parse_event_t, const Json&) { return depth < kDeepestValue; };
  std::vector<Event> events;
  for (auto line : split(journal, '\n')) {
    line.remove_prefix(line.rfind('\0') + 1);  // A block that never reached the disk reads as zeros.
    Json fields = Json::parse(line, is_shallow, false);
    const auto time = read_timestamp(text_at(fields, "time"));
    const auto attempt = number_at(fields, "attempt");
    std::string name = text_at(fields, "event");
    if (!time || name.empty() || !attempt || *attempt > INT_MAX) continue;
    for (const char* key : {"time", "event", "attempt"}) fields.erase(key);
    events.push_back({std::max(*time, events.empty() ? 0 : events.back().time), std::move(name),
                      static_cast<int>(*attempt), std::move(fields)});
  }
  return events;
}

// Unlike gmtime, <chrono> does not read the time zone's file.
std::string as_timestamp(Milliseconds time) {
  const auto days = std::chrono::floor<std::chrono::days>(std::chrono::milliseconds(time));
  const std::chrono::year_month_day date{std::chrono::sys_days(days)};
  return format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z", static_cast<int>(date.year()),
                static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()), time / kHour % 24,
                time / kMinute % 60, time / kSecond % 60, time % kSecond);
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string text_at(const Json& object, const char* key) {
  const Json& value = value_at(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

std::optional<std::int64_t> number_at(const Json& object, const char* key) {
  const Json& value = value_at(object, key);
  if (!value.is_number_integer() || value.get<std::int64_t>() < 0) return std::nullopt;
  return value.get<std::int64_t>();
}

Milliseconds span_at(const Json& object, const char* key) {
  const Json& value = value_at(object, key);
  return value.is_number() ? std::llround(std::clamp(value.get<double>(), 0.0, kLongestSpan) * kSecond) : 0;
}

const Json& list_at(const Json& object, const char* key) {
  static const Json kEmpty = Json::array();
  const Json& value = value_at(object, key);
  return value.is_array() ? value : kEmpty;
}

std::vector<std::string> texts_at(const Json& object, const char* key) {
  std::vector<std::string> texts;
  for (const Json& item : list_at(object, key)) {
    if (item.is_string()) texts.push_back(item.get<std::string>());
  }
  return texts;
}

}  // namespace dlrun
