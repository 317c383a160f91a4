#include "net/announcement.hpp"

#include <climits>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kMarker = "dlrun-agent ";

}  // namespace

std::string encode_announcement(const Announcement& announcement) {
  const Contact& contact = announcement.contact;
  return format("\n{}{} {} {} {} {} {} {} {}\n", kMarker, announcement.protocol, announcement.release,
                announcement.name, announcement.index, contact.id, contact.port, encode_key(announcement.key),
                join(contact.addresses, " "));
}

std::optional<Announcement> decode_announcement(std::string_view line) {
  // srun --label puts a task number in front.
  const auto start = line.find(kMarker);
  if (start == std::string_view::npos) return std::nullopt;
  const auto words = split_words(line.substr(start + kMarker.size()));
  const auto protocol = words.size() >= 3 ? parse_in_range(words[0], 1, INT_MAX) : std::nullopt;
  if (!protocol) return std::nullopt;
  Announcement announcement{*protocol, printable(words[1]), printable(words[2])};
  if (*protocol != kProtocol) return announcement;

  constexpr std::size_t kFixedWords = 7;
  if (words.size() < kFixedWords) return std::nullopt;
  const auto index = parse_in_range(words[3], 0, kMaxHosts);
  const auto id = parse_natural(words[4]);
  const auto port = parse_in_range(words[5], 0, USHRT_MAX);
  const auto key = decode_key(words[6]);
  if (!index || !id || !port || !key) return std::nullopt;
  announcement.key = *key;
  announcement.index = *index;
  announcement.contact = {static_cast<std::uint64_t>(*id), *port};
  for (std::size_t word = kFixedWords; word < words.size(); ++word)
    announcement.contact.addresses.push_back(printable(words[word]));
  return announcement;
}

}  // namespace dlrun
