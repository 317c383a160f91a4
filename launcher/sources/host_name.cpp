#include "sources/host_name.hpp"

#include <arpa/inet.h>

#include <optional>
#include <string>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";

std::optional<std::string> find_flaw(std::string_view name) {
  if (name.empty()) return "it is empty";
  if (name.size() > kMaxHostNameLength) return format("it is longer than {} characters", kMaxHostNameLength);
  if (name[0] == '-' || name[0] == '.') return format("it starts with '{}'", name[0]);
  const auto stray = name.find_first_not_of(kNameCharacters);
  if (stray == std::string_view::npos) return std::nullopt;
  if (static_cast<unsigned char>(name[stray]) < 0x80) return format("it contains {}", quote(name.substr(stray, 1)));
  // Pasted dashes and zero-width characters look innocent when printed, so say where.
  return format("character {} is not ASCII", stray + 1);
}

Result<> check_name(std::string_view name, std::string_view kind) {
  const auto flaw = find_flaw(name);
  if (!flaw) return Done{};
  return Error{
      format("{} is not a {} name: {}", quote(name), kind, *flaw),
      format("a {} name has only letters, digits, '_', '.' and '-'; ~/.ssh/config can map it to any other", kind)};
}

}  // namespace

Result<> check_host_name(std::string_view name) { return is_ipv6_address(name) ? Done{} : check_name(name, "host"); }

Result<> check_user_name(std::string_view name) { return check_name(name, "user"); }

bool is_ipv6_address(std::string_view text) {
  const auto percent = text.find('%');
  if (percent != std::string_view::npos && find_flaw(text.substr(percent + 1))) return false;
  const std::string address(text.substr(0, percent));
  in6_addr parsed{};
  return address.find('\0') == std::string::npos && inet_pton(AF_INET6, address.c_str(), &parsed) == 1;
}

}  // namespace dlrun
