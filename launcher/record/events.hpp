// The lines of a journal. docs/record.md describes the format.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"

namespace dlrun {

using Json = nlohmann::ordered_json;

inline constexpr int kJournalVersion = 1;

// A head that has had nothing to record for this long records that it is alive.
inline constexpr Milliseconds kLongestSilenceOfJournal = kMinute;

struct Event {
  Milliseconds time = 0;  // Since the epoch.
  std::string name;
  int attempt = 0;
  Json fields = Json::object();  // The other keys.
};

std::string as_line(const Event& event);

// Skips each line that is no event, such as what a power loss has left of one. Times do not fall.
std::vector<Event> read_events(std::string_view journal);

// "2026-01-31T23:59:59.123Z".
std::string as_timestamp(Milliseconds time);

inline double as_seconds(Milliseconds span) { return static_cast<double>(span) / kSecond; }

inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

// Any text may be in it.
std::string dump_json(const Json& value, int indent = -1);

// A journal may be damaged, so these take a value of another type for an absent one. That gives "", 0 or [].
std::string text_at(const Json& object, const char* key);
std::optional<std::int64_t> number_at(const Json& object, const char* key);
Milliseconds span_at(const Json& object, const char* key);  // Of a number of seconds.
const Json& list_at(const Json& object, const char* key);
std::vector<std::string> texts_at(const Json& object, const char* key);

}  // namespace dlrun
