#include "target.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun::fuzz {

Targets all_targets() {
  Targets all;
  for (const auto group : {host_targets, env_file_targets, wire_targets, service_targets, output_targets,
                           pattern_targets, symptom_targets, node_targets, tool_targets, command_line_targets}) {
    for (auto& target : group()) all.push_back(std::move(target));
  }
  return all;
}

void expect(bool holds, const char* property, const char* file, int line) {
  if (!holds) throw std::logic_error(format("{}:{}: this does not hold: {}", file, line, property));
}

bool refused(const Error& error) {
  constexpr std::size_t kLongest = 4096;
  DLRUN_EXPECT(!error.message.empty());
  DLRUN_EXPECT(error.message.size() <= kLongest && error.hint.size() <= kLongest);
  DLRUN_EXPECT(printable(error.message) == error.message && printable(error.hint) == error.hint);
  return false;
}

std::string as_file(std::string_view content) {
  static const int kFile = memfd_create("input", MFD_CLOEXEC);
  DLRUN_EXPECT(ftruncate(kFile, 0) == 0 && pwrite(kFile, content.data(), content.size(), 0) == std::ssize(content));
  return format("/proc/self/fd/{}", kFile);
}

Strings split_strings(std::string_view text, char separator) {
  const auto views = split(text, separator);
  return {views.begin(), views.end()};
}

std::vector<std::string_view> in_pieces(std::string_view bytes) {
  constexpr std::size_t kLongest = 13;
  std::vector<std::string_view> pieces;
  while (!bytes.empty()) {
    pieces.push_back(bytes.substr(0, 1 + (static_cast<unsigned char>(bytes[0]) + bytes.size()) % kLongest));
    bytes.remove_prefix(pieces.back().size());
  }
  return pieces;
}

}  // namespace dlrun::fuzz
