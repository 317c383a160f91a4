#include "bootstrap/remote_command.hpp"

#include <cctype>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kCallForCopy = "dlrun-wanted";

}  // namespace

std::vector<std::string> agent_command(const std::optional<std::string>& remote_dlrun, AgentMode mode) {
  const std::string flag = agent_flag(mode);
  if (!remote_dlrun) {
    const std::string script =
        format(R"([ -x "$1" ] && exec "$1" "$2"; command -v dlrun >/dev/null && exec dlrun "$2"; )"
               R"(echo; echo {} "$SLURM_JOB_ID.$SLURM_STEP_ID"; while read -r dlrun_line; do )"
               R"(case $dlrun_line in :*) eval "$dlrun_line";; esac; done; exit 127)",
               kCallForCopy);
    return {"/bin/sh", "-c", script, "sh", own_executable(), flag};
  }
  if (remote_dlrun->starts_with("~/"))
    return {"/bin/sh", "-c", R"(exec "$HOME$1" "$2")", "sh", remote_dlrun->substr(1), flag};
  return {"/bin/sh", "-c", R"(exec "$1" "$2")", "sh", *remote_dlrun, flag};
}

// srun --label puts a task number in front.
std::optional<std::string> decode_call_for_copy(std::string_view line) {
  const auto words = split_words(line);
  if (words.size() < 2 || words[words.size() - 2] != kCallForCopy) return std::nullopt;
  return std::string(words.back());
}

// The shells disagree about what is special inside quotes, but agree on a backslash outside them.
std::string join_for_any_shell(const std::vector<std::string>& words) {
  std::string line;
  for (const auto& word : words) {
    if (!line.empty()) line += ' ';
    for (const char letter : word) {
      const auto byte = static_cast<unsigned char>(letter);
      const bool plain =
          byte >= 0x80 || std::isalnum(byte) != 0 || std::string_view("/._-").find(letter) != std::string::npos;
      if (!plain) line += '\\';
      line += letter;
    }
  }
  return line;
}

Result<std::vector<std::string>> split_command(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  char open_quote = 0;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const char letter = text[index];
    if (open_quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (letter == '\\' && open_quote != '\'' && index + 1 < text.size()) {
      words.back() += text[++index];
    } else if (letter == open_quote) {
      open_quote = 0;
    } else if (open_quote == 0 && (letter == '\'' || letter == '"')) {
      open_quote = letter;
    } else {
      words.back() += letter;
    }
  }
  if (open_quote != 0) return Error{format("{} has an unclosed quote", quote(text))};
  if (words.empty()) return Error{"the command is empty"};
  return words;
}

}  // namespace dlrun
