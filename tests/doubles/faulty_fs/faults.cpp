#include "faults.hpp"

#include <fcntl.h>
#include <fnmatch.h>
#include <fuse3/fuse.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>

Faults::Faults(std::string backing, const std::string& control, std::string host)
    : backing_(std::move(backing)),
      rules_(control + "/" + host),
      host_(std::move(host)),
      log_(open((control + "/log").c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644)) {}

int Faults::attempt(const char* operation, const char* path, const std::function<long()>& work) const {
  constexpr useconds_t kPause = 10'000;
  if (path == nullptr) path = "(removed)";
  int result = 0;
  for (bool logged = false; result == 0; usleep(kPause)) {
    const Rule rule = find("stall hang", operation, path);
    if (rule.action.empty()) break;
    if (!std::exchange(logged, true)) log(operation, path, "waits");
    if (rule.action == "stall" && fuse_interrupted() != 0) result = -EINTR;
  }
  if (const Rule rule = find("fail", operation, path); !rule.action.empty()) result = -std::stoi(rule.argument);
  if (result == 0) {
    result = static_cast<int>(work());
    if (result < 0) result = -errno;
  }
  log(operation, path, std::to_string(result < 0 ? -result : 0));
  return result;
}

std::string Faults::seen(const std::string& path) {
  const auto [action, copy] = find("stale cached", "", path.c_str());
  const std::lock_guard guard(mutex_);
  const bool refreshed = action == "cached" && opened_.contains({copy, path.substr(0, path.rfind('/'))});
  return action.empty() || refreshed || owned_.contains({copy, path}) ? real(path) : copy + path;
}

std::string Faults::own(const std::string& path) {
  const std::lock_guard guard(mutex_);
  owned_.emplace(old_copy(), path);
  return real(path);
}

void Faults::note_opened_folder(const std::string& path) {
  const std::lock_guard guard(mutex_);
  opened_.emplace(old_copy(), path == "/" ? "" : path);
}

Faults::Rule Faults::find(const std::string& actions, const char* operation, const char* path) const {
  std::ifstream file(rules_);
  Rule rule;
  for (std::string operations, paths; file >> rule.action >> operations >> paths >> rule.argument;) {
    if (actions.find(rule.action) == std::string::npos || fnmatch(operations.c_str(), operation, 0) != 0) continue;
    if (path == nullptr || fnmatch(paths.c_str(), path, 0) == 0) return rule;
  }
  return {};
}

void Faults::log(const char* operation, const char* path, const std::string& result) const {
  const std::string line = host_ + " " + operation + " " + path + " " + result + "\n";
  if (write(log_, line.data(), line.size()) < 0) std::abort();
}
