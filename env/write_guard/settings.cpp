#include "write_guard/settings.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "write_guard/contract.hpp"
#include "write_guard/kernel.hpp"
#include "write_guard/path.hpp"
#include "write_guard/patterns.hpp"

namespace dlrun::guard {
namespace {

constexpr Settings kOff;
constinit Settings loaded;
constinit std::atomic<const Settings*> current{};

std::size_t parse_number(std::string_view digits) {
  std::size_t number = 0;
  for (const char digit : digits) number = number * 10 + static_cast<std::size_t>(digit - '0');
  return number;
}

// Stops at the first field for which `visit` returns true, and says whether there was one.
template <class Visit>
bool any_field(std::string_view entry, Visit visit) {
  take_until(entry, '=');
  while (!entry.empty()) {
    const auto field = static_cast<Field>(entry[0]);
    entry.remove_prefix(1);
    const std::size_t size = parse_number(take_until(entry, ':'));
    if (size > entry.size()) break;
    if (visit(field, first(entry, size))) return true;
    entry.remove_prefix(size);
  }
  return false;
}

void* map_memory(std::size_t size, int flags, long file) {
  const long address = kernel(SYS_mmap, nullptr, size, PROT_READ | PROT_WRITE, flags, file, 0L);
  return address < 0 ? nullptr : reinterpret_cast<void*>(address);
}

std::uint8_t* map_filter(std::string_view name) {
  char path[64] = {};
  if (name.empty() || name.size() >= sizeof path) return nullptr;
  std::memcpy(path, name.data(), name.size());
  // On another host or in another PID namespace, that path may be anything.
  struct stat status {};
  kernel(SYS_newfstatat, AT_FDCWD, path, &status, 0);
  if (status.st_nlink != 0 || status.st_size != kFilterBytes) return nullptr;
  const OpenFile file(path, O_RDWR);
  return static_cast<std::uint8_t*>(map_memory(kFilterBytes, MAP_SHARED, file.number()));
}

Settings read_settings() {
  Settings read;
  const char* value = std::getenv(kVariable);
  if (value == nullptr || *value == '\0') return read;

  // A copy, since programs overwrite their variables to change the name that ps shows.
  const std::string_view entry = value - std::strlen(kVariable) - 1;
  auto* copy = static_cast<char*>(map_memory(entry.size() + 1, MAP_PRIVATE | MAP_ANONYMOUS, -1));
  if (copy == nullptr) return read;
  std::memcpy(copy, entry.data(), entry.size());
  read.entry = {copy, entry.size()};

  any_field(read.entry, [&read](Field field, std::string_view text) {
    if (field == Field::kRank) read.rank = static_cast<std::uint32_t>(parse_number(text));
    if (field == Field::kSocket) read.socket = text;
    if (field == Field::kWorkingDirectory) read.working_directory = text;
    if (field == Field::kPrivateFolder) read.private_folder = text;
    if (field == Field::kFilter) read.filter = map_filter(text);
    return false;
  });
  return read;
}

bool any_matches(const Settings& settings, Field wanted, std::string_view path) {
  return any_field(settings.entry, [&](Field field, std::string_view pattern) {
    return field == wanted && matches(pattern, path, settings.working_directory);
  });
}

[[gnu::constructor]] void load_before_main() { settings(); }

}  // namespace

bool Settings::has_pattern_for(std::string_view path) const { return any_matches(*this, Field::kPattern, path); }

bool Settings::exempts(std::string_view path) const {
  return is_within(path, private_folder) || any_matches(*this, Field::kExempt, path);
}

const Settings& settings() {
  const Settings* known = current.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  // An allocator may call before libc has the variables.
  if (environ == nullptr || !current.compare_exchange_strong(known, &kOff)) return kOff;
  loaded = read_settings();
  current.store(&loaded, std::memory_order_release);
  return loaded;
}

}  // namespace dlrun::guard

// For --preload, whose ranks get their variables after the library has loaded. No other thread may exist.
extern "C" [[gnu::visibility("default")]] void dlrun_reload_guard() {
  dlrun::guard::current = nullptr;
  dlrun::guard::settings();
}
