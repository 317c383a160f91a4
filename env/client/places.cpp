#include "client/places.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <memory>

#include "base/format.hpp"
#include "base/text.hpp"
#include "client/process.hpp"
#include "os/paths.hpp"
#include "output/offline.hpp"

namespace dlrun::client {
namespace {

struct Scratch {
  std::string path;
  pid_t maker;
};

constinit std::atomic<const Scratch*> own_scratch = nullptr;

// After the program's own exit handlers, which may still use it.
[[gnu::destructor]] void remove_own_scratch() {
  const Scratch* scratch = own_scratch;
  if (scratch && scratch->maker == getpid()) remove_tree(scratch->path);
}

// Of threads that race, the first to finish wins.
template <typename Value>
bool settle(std::atomic<const Value*>& slot, Value value) {
  auto candidate = std::make_unique<const Value>(std::move(value));
  const Value* unset = nullptr;
  if (!slot.compare_exchange_strong(unset, candidate.get())) return false;
  static_cast<void>(candidate.release());
  return true;
}

const char* or_null(const std::optional<std::string>& path) { return path ? path->c_str() : nullptr; }

}  // namespace

Outcome<const char*> Places::rank_dir() {
  if (identity_.rank_dir && !has_rank_dir_) {
    if (const int problem = make_directories(*identity_.rank_dir)) {
      return Failure{DLRUN_ERROR_IO, format("cannot make {}: {}", quote(*identity_.rank_dir), error_text(problem))};
    }
    has_rank_dir_ = true;
  }
  return or_null(identity_.rank_dir);
}

Outcome<const char*> Places::scratch() {
  if (identity_.scratch) return identity_.scratch->c_str();
  if (!own_scratch) {
    const char* chosen = std::getenv("TMPDIR");
    const std::string parent = chosen && chosen[0] == '/' ? chosen : "/tmp";
    std::string path = resolve_path(parent, "dlrun-XXXXXX");
    if (!mkdtemp(path.data())) {
      const std::string why = error_text(errno);
      return Failure{DLRUN_ERROR_IO, format("cannot make a folder in {}: {}\nhint: set TMPDIR", quote(parent), why)};
    }
    if (!settle(own_scratch, {path, getpid()})) rmdir(path.c_str());
  }
  return own_scratch.load()->path.c_str();
}

Outcome<const char*> Places::resume_from() {
  if (identity_.socket) return or_null(identity_.resume_from);
  if (!latest_) {
    const auto latest = find_latest(*identity_.output_dir);
    if (!latest) return as_failure(DLRUN_ERROR_IO, latest.error());
    if (settle(latest_, latest->path)) {
      for (const auto& sentence : latest->skipped) warn(sentence);
    }
  }
  return or_null(*latest_.load());
}

}  // namespace dlrun::client
