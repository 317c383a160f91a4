#include "checkpoints/names.hpp"

#include <algorithm>
#include <climits>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/records.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kAttemptWord = " attempt ";
constexpr std::string_view kStepPrefix = "step-";
constexpr std::size_t kLeastStepDigits = 8;
constexpr std::size_t kTokenDigits = 8;

std::vector<std::string> parts_of(std::string_view path) {
  std::vector<std::string> parts;
  for (const auto part : split(path, '/')) {
    if (!part.empty() && part != ".") parts.emplace_back(part);
  }
  return parts;
}

}  // namespace

std::string checkpoint_name(std::int64_t step, std::uint32_t token) {
  return format("{}{:08}-{:08x}", kStepPrefix, step, token);
}

std::optional<std::int64_t> checkpoint_step(std::string_view name) {
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  const auto fields = split(name.substr(kStepPrefix.size()), '-');
  if (fields.size() != 2 || fields[0].size() < kLeastStepDigits || fields[1].size() != kTokenDigits)
    return std::nullopt;
  if (fields[1].find_first_not_of("0123456789abcdef") != std::string_view::npos) return std::nullopt;
  return parse_natural(fields[0]);
}

bool is_checkpoint_name(std::string_view name) { return checkpoint_step(name).has_value(); }

std::string checkpoint_path(std::string_view name) { return format("{}/{}", kCheckpointFolder, name); }

std::string checkpoint_path(std::string_view root, std::string_view name) {
  return format("{}{}{}", root, root.ends_with('/') ? "" : "/", checkpoint_path(name));
}

Result<std::string> normalise_name(std::string_view root, std::string_view name) {
  const auto refuse = [&](std::string_view why, std::string hint) {
    return Error{format("the name {} {}", quote(name), why), std::move(hint)};
  };
  const std::string inside = format("give a path inside {}, such as 'model.pt'", quote(root));
  if (name.find('\0') != std::string_view::npos) return refuse("holds a NUL byte", inside);

  auto parts = parts_of(name);
  if (name.starts_with('/')) {
    const auto base = parts_of(root);
    const auto [unmatched, rest] = std::mismatch(base.begin(), base.end(), parts.begin(), parts.end());
    if (!root.starts_with('/') || unmatched != base.end()) return refuse("is outside the output directory", inside);
    parts.erase(parts.begin(), rest);
  }
  if (parts.empty()) return refuse(name.empty() ? "is empty" : "is the output directory itself", inside);
  for (const auto& part : parts) {
    if (part == "..") return refuse("holds '..'", inside);
    if (part.size() > NAME_MAX) return refuse(format("has a part of more than {} bytes", NAME_MAX), "shorten it");
  }
  if (parts[0] == kOwnFolder) return refuse("belongs to dlrun's own files", "choose another name");
  if (parts[0] == kCheckpointFolder && (parts.size() == 1 || is_checkpoint_name(parts[1]))) {
    return refuse("belongs to dlrun's checkpoints",
                  "write them with the checkpoint call, and remove them with --keep-last or dlrun-out gc");
  }
  return join(parts, "/");
}

std::string attempt_name(std::string_view job, int attempt) {
  return attempt == 0 ? std::string(job) : format("{}{}{}", job, kAttemptWord, attempt);
}

bool is_earlier_attempt(std::string_view name, std::string_view than) {
  const auto take_apart = [](std::string_view whole) {
    const auto word = whole.rfind(kAttemptWord);
    const auto attempt = word == whole.npos ? std::nullopt : parse_natural(whole.substr(word + kAttemptWord.size()));
    return std::pair(attempt ? whole.substr(0, word) : whole, attempt.value_or(0));
  };
  const auto one = take_apart(name);
  const auto other = take_apart(than);
  return one.first == other.first && one.second < other.second;
}

}  // namespace dlrun
