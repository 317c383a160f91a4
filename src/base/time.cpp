#include "base/time.hpp"

#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

struct Unit {
  std::string_view suffix;
  Milliseconds length;
};

constexpr std::array<Unit, 5> kUnits = {{{"h", kHour}, {"m", kMinute}, {"s", kSecond}, {"ms", 1}, {"", kSecond}}};

}  // namespace

std::optional<Milliseconds> parse_duration(std::string_view text) {
  const auto number = text.substr(0, text.find_first_not_of("0123456789."));
  const auto* unit = std::find_if(kUnits.begin(), kUnits.end(),
                                  [&](const Unit& known) { return known.suffix == text.substr(number.size()); });
  const auto parts = split(number, '.');
  if (unit == kUnits.end() || parts.size() > 2) return std::nullopt;

  constexpr std::size_t kMostDigits = 9;  // Keeps the products below from overflowing.
  const auto fraction = parts.size() == 2 ? parts[1].substr(0, kMostDigits) : "0";
  if (parts[0].size() > kMostDigits || number.empty() || number == ".") return std::nullopt;
  std::int64_t scale = 1;
  for (std::size_t digit = 0; digit < fraction.size(); ++digit) scale *= 10;
  return parse_natural(parts[0]).value_or(0) * unit->length +
         parse_natural(fraction).value_or(0) * unit->length / scale;
}

std::string describe_duration(Milliseconds span) {
  for (const auto& unit : kUnits) {
    if (span != 0 && span % unit.length == 0) return format("{}{}", span / unit.length, unit.suffix);
  }
  return "0s";
}

std::optional<Milliseconds> sooner(std::optional<Milliseconds> left, std::optional<Milliseconds> right) {
  if (left && right) return std::min(*left, *right);
  return left ? left : right;
}

}  // namespace dlrun
