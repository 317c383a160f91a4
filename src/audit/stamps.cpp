#include "audit/stamps.hpp"

#include <algorithm>
#include <array>

#include "audit/paths.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

// 9 stands for a digit, and _ for a separator. The longer come first.
constexpr auto kStampForms = std::to_array<std::string_view>(
    {"2099-99-99_99_99_99", "2099_99_99_99_99_99", "2099-99-99_999999", "2099-99-99_99_99", "20999999_99_99_99",
     "20999999_999999", "20999999999999", "20999999_9999", "1999999999999", "2099-99-99", "1999999999", "99-99-99",
     "99:99:99"});

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool fits(char form, char letter) {
  if (form == '_') return std::string_view("-_:.T ").find(letter) != std::string_view::npos;
  return form == '9' ? is_digit(letter) : form == letter;
}

// 0 if none begins there. A fraction of a second belongs to it.
std::size_t stamp_length(std::string_view text, std::size_t at) {
  if (!is_digit(text[at]) || (at > 0 && is_digit(text[at - 1]))) return 0;
  const std::string_view rest = text.substr(at);
  for (const std::string_view form : kStampForms) {
    if (rest.size() < form.size() || !std::equal(form.begin(), form.end(), rest.begin(), fits)) continue;
    const std::string_view after = rest.substr(form.size());
    if (!after.empty() && is_digit(after[0])) continue;
    const std::size_t end = std::min(after.find_first_not_of("0123456789", 1), after.size());
    const bool has_fraction = end > 3 && (after[0] == '.' || (end == 7 && fits('_', after[0])));
    return form.size() + (has_fraction ? end : 0);
  }
  return 0;
}

// What follows the stamp is often a host's name or a random id. TensorBoard's begins with the month, as in Dec25.
std::string glob_for_name(std::string_view name) {
  std::string_view fixed = name.substr(0, name.find_first_of("0123456789"));
  const auto months = split_words("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec");
  const bool has_month = std::any_of(months.begin(), months.end(), [&](auto month) { return fixed.ends_with(month); });
  if (has_month) fixed.remove_suffix(3);
  return quote_glob(fixed) + (has_month ? "???" : "") + "[0-9]*";
}

}  // namespace

bool is_event_file(std::string_view path) { return path.find("tfevents", path.rfind('/') + 1) != path.npos; }

std::string without_stamps(std::string_view path) {
  std::string rest;
  for (std::size_t at = 0; at < path.size();) {
    const std::size_t length = stamp_length(path, at);
    rest += length == 0 ? path[at] : '*';
    at += std::max<std::size_t>(length, 1);
  }
  return rest;
}

std::optional<StampedFolder> find_stamped_folder(std::string_view path, bool is_folder, std::string_view directory) {
  if (!is_folder) path = path.substr(0, path.rfind('/'));
  const bool is_inside = path.starts_with(directory) && (path == directory || path[directory.size()] == '/');
  const std::size_t fixed = is_inside ? directory.size() : 0;
  for (std::size_t at = path.size(); at-- > fixed;) {
    if (stamp_length(path, at) == 0) continue;
    const std::size_t start = path.rfind('/', at) + 1;
    return StampedFolder{std::string(path.substr(0, path.find('/', at))),
                         quote_glob(path.substr(0, fixed)) +
                             without_stamps(quote_glob(path.substr(fixed, start - fixed))) +
                             glob_for_name(path.substr(start))};
  }
  return std::nullopt;
}

}  // namespace dlrun
