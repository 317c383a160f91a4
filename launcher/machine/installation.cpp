#include "machine/installation.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <map>
#include <mutex>
#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "machine/scratch.hpp"
#include "os/paths.hpp"
#include "write_guard/contract.hpp"

namespace dlrun {
namespace {

// A build tree and a sent copy have bin, lib and share side by side, whatever folders an installation was to have.
std::string find_own(std::string_view plain_folder, std::string_view from_programs, std::string_view name) {
  const std::string programs = parent_of(own_executable());
  const std::string plain = format("{}/{}/{}", parent_of(programs), plain_folder, name);
  const std::string installed = format("{}/{}/{}", programs, from_programs, name);
  return access(plain.c_str(), F_OK) == 0 || access(installed.c_str(), F_OK) != 0 ? plain : installed;
}

}  // namespace

std::string own_library(std::string_view name) { return find_own("lib", DLRUN_LIBRARIES_FROM_PROGRAMS, name); }

std::string own_data(std::string_view name) { return find_own("share/dlrun", DLRUN_DATA_FROM_PROGRAMS, name); }

std::vector<OwnFile> list_own_binaries() {
  std::vector<OwnFile> files{{"/proc/self/exe", "bin/dlrun"}};
  for (const std::string name : {"dlrun-out", "dlrun-pmix"})
    files.push_back({resolve_path(parent_of(own_executable()), name), "bin/" + name});
  for (const std::string_view name : {std::string_view(guard::kLibraryName), kHooksLibraryName, kPreloadLibraryName})
    files.push_back({own_library(name), format("lib/{}", name)});
  return files;
}

std::string as_list_entry(const std::string& path) {
  if (path.find_first_of(" :$") == std::string::npos) return path;
  static std::mutex mutex;
  static std::map<std::string, int> folders;  // Open for good, so that each attempt gets the same name.
  const std::lock_guard lock(mutex);
  const auto [folder, is_new] = folders.try_emplace(parent_of(path));
  if (is_new) folder->second = open(folder->first.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  return format("/proc/{}/fd/{}/{}", getpid(), folder->second, name_of(path));
}

std::string guard_library() { return as_list_entry(own_library(guard::kLibraryName)); }

void add_preloaded_library(std::string& list, const std::string& library) {
  list += (list.empty() ? "" : ":") + library;
}

bool is_led_to_hooks(std::string_view variables) {
  Environment environment;
  for (const auto entry : split(variables, '\0')) {
    if (const std::size_t sign = entry.find('='); sign != std::string_view::npos)
      environment.emplace(entry.substr(0, sign), entry.substr(sign + 1));
  }
  const auto folder = lookup(environment, "DLRUN_HOOKS_PATH");
  return folder && (environment["PYTHONPATH"].find(*folder) != std::string::npos ||
                    environment["LD_PRELOAD"].find(kHooksLibraryName) != std::string::npos);
}

namespace {

struct StagedCopy {
  std::string folder;
  Descriptor lock;
  std::vector<std::string> broadcast_paths;
};

StagedCopy& staged_copy() {
  static StagedCopy copy;
  return copy;
}

}  // namespace

void adopt_staged_copy(const std::string& folder) {
  if (!ScratchSpace::is_scratch_name(name_of(folder))) return;  // The flag alone must not remove an installation.
  staged_copy().folder = folder;
  staged_copy().lock = ScratchSpace::lock(folder);
  ScratchSpace::remove_abandoned(folder);
}

std::string staged_copy_folder() { return staged_copy().folder; }

void add_sent_programs_to_path(Environment& environment) {
  const std::string& folder = staged_copy().folder;
  if (!folder.empty() && lookup(environment, "PATH")) environment["PATH"] += ":" + folder + "/bin";
}

void remove_staged_copy() {
  if (!staged_copy().folder.empty()) remove_tree(staged_copy().folder);
}

std::vector<std::string> broadcast_paths(const PublicKey& head_key) {
  const Secret hash = derive_secret("parcel" + as_string(head_key));
  const std::string name = "dlrun-parcel-" + to_hex(std::string(hash.begin(), hash.begin() + 8));
  return {"/tmp/" + name, "/dev/shm/" + name};
}

void expect_broadcast(const PublicKey& head_key) { staged_copy().broadcast_paths = broadcast_paths(head_key); }

void remove_broadcast() {
  for (const auto& path : staged_copy().broadcast_paths) unlink(path.c_str());
}

}  // namespace dlrun
