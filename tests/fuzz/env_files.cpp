#include <algorithm>

#include "hosts/env_file.hpp"
#include "target.hpp"

namespace dlrun::fuzz {
namespace {

std::string as_env_file(const Environment& environment) {
  std::string text;
  for (const auto& [name, value] : environment) {
    text += name + "=\"";
    for (const char byte : value) {
      if (byte == '"' || byte == '\\' || byte == '\n' || byte == '\r') text += '\\';
      text += byte == '\n' ? 'n' : byte == '\r' ? 'r' : byte;
    }
    text += "\"\n";
  }
  return text;
}

// UTF-16 with CRLF.
std::string as_windows_saves(std::string_view ascii) {
  std::string bytes = "\xff\xfe";
  for (const char letter : ascii) {
    if (letter == '\n') bytes += {'\r', '\0'};
    bytes += {letter, '\0'};
  }
  return bytes;
}

bool run_env_file(std::string_view input) {
  const auto read = read_env_file(as_file(input));
  if (std::all_of(input.begin(), input.end(), [](char byte) { return byte == '\n' || (byte >= ' ' && byte <= '~'); })) {
    const auto twin = read_env_file(as_file(as_windows_saves(input)));
    DLRUN_EXPECT(read ? twin && *twin == *read : !twin && twin.error().message == read.error().message);
  }
  if (!read) {
    DLRUN_EXPECT((read.error().message + read.error().hint).find("zq") == std::string::npos);  // The seeds' secret.
    return refused(read.error());
  }
  std::size_t size = 0;
  for (const auto& [name, value] : *read) {
    DLRUN_EXPECT(!name.empty() && name.find('=') == std::string::npos &&
                 (name + value).find('\0') == std::string::npos);
    size += name.size() + value.size();
  }
  DLRUN_EXPECT(2 * size <= 3 * input.size());  // Two bytes of UTF-16 are at most three of UTF-8.
  const auto again = read_env_file(as_file(as_env_file(*read)));
  DLRUN_EXPECT(again && *again == *read);
  return true;
}

}  // namespace

Targets env_file_targets() {
  return {{"env_file",
           run_env_file,
           {"Azq=zq#zq # zq\nexport Bzq = zq zq\n\nCzq=\n", "zq='zq\\d\nzq'\nBzq=\"zq\\n\\\"zq\\$\" # zq\n",
            "\xef\xbb\xbfzq=\u00a0zq\u00e9\r\nexport=zq\r", as_windows_saves("zq=zq\n"),
            "set -a\ndeclare -x zq=\"\\`zq\"\nexport zq\nBzq='zq'\\''zq'\"'\"\n"}}};
}

}  // namespace dlrun::fuzz
