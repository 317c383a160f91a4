#include "write_guard/filter.hpp"

#include <atomic>

#include "write_guard/contract.hpp"
#include "write_guard/path.hpp"
#include "write_guard/patterns.hpp"
#include "write_guard/settings.hpp"

namespace dlrun::guard::filter {
namespace {

// Three bits of the filter double as flags.
constexpr std::uint64_t kAnyName = 0;
constexpr std::uint64_t kAnyLink = 1;
constexpr std::uint64_t kAnyTemporary = 2;

std::atomic_ref<std::uint8_t> byte_of(std::uint64_t bit) {
  return std::atomic_ref(settings().filter[bit / 8 % kFilterBytes]);
}

void set_bit(std::uint64_t bit) {
  if (settings().filter != nullptr) byte_of(bit) |= static_cast<std::uint8_t>(1U << bit % 8);
}

bool has_bit(std::uint64_t bit) { return settings().filter == nullptr || (byte_of(bit) & 1U << bit % 8) != 0; }

// FNV-1a.
std::uint64_t hash_of(std::string_view name, std::uint64_t kind) {
  std::uint64_t hash = 0xcbf29ce484222325 + kind;
  for (const char letter : name) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash;
}

void add(std::string_view name, std::uint64_t kind) {
  const std::uint64_t hash = hash_of(name, kind);
  set_bit(hash);
  set_bit(hash >> 32);
  set_bit(kind);
}

bool may_have(std::string_view name, std::uint64_t kind) {
  const std::uint64_t hash = hash_of(name, kind);
  return has_bit(hash) && has_bit(hash >> 32);
}

}  // namespace

void add_name(std::string_view name) { add(name, kAnyName); }

void add_link(std::string_view name) { add(name, kAnyLink); }

void add_temporary(std::string_view path) { add(path, kAnyTemporary); }

bool is_empty() { return !settings().diverts() || !has_bit(kAnyName); }

bool may_have_name(std::string_view name) { return !is_empty() && may_have(name, kAnyName); }

bool may_concern(std::string_view path) {
  const std::string_view name = last_name(path);
  if (name.empty() || is_dots(name) || may_have(name, kAnyName)) return true;
  if (is_within(path, settings().private_folder)) return true;
  while (has_bit(kAnyLink) && !path.empty()) {
    if (may_have(take_until(path, '/'), kAnyLink)) return true;
  }
  return false;
}

bool may_be_temporary(std::string_view path) { return settings().filter != nullptr && may_have(path, kAnyTemporary); }

}  // namespace dlrun::guard::filter
