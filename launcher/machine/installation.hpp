// The files that come with dlrun, found from where the program is. These functions touch file systems.

#pragma once

#include <string>
#include <string_view>
#include <vector>
#include "base/environment.hpp"
#include "net/secret.hpp"

namespace dlrun {

inline constexpr std::string_view kHooksLibraryName = "libdlrun-hooks.so";
inline constexpr std::string_view kPreloadLibraryName = "libdlrun-preload.so";
inline constexpr std::string_view kClientLibraryName = "libdlrun.so";

std::string own_library(std::string_view name);
std::string own_data(std::string_view name);

struct OwnFile {
  std::string path;  // It may be missing.
  std::string name;  // In a copy of dlrun, such as bin/dlrun.
};

// The programs and libraries that an agent needs.
std::vector<OwnFile> list_own_binaries();

// The same file, in a form that LD_PRELOAD and PYTHONPATH can hold: they have no way to quote.
std::string as_list_entry(const std::string& path);

// The write guards' library, as LD_PRELOAD can name it.
std::string guard_library();

// After the user's own, since a sanitizer's library must come first.
void add_preloaded_library(std::string& list, const std::string& library);

// Whether a Python with these variables, as /proc lists them, finds the hooks.
bool is_led_to_hooks(std::string_view variables);

// A dlrun that was sent to its node (bootstrap/staging.hpp) runs from a folder that lasts as long as it does.

// Follows the agent's flag.
inline constexpr std::string_view kSentFlag = "--sent";

// Call before the watchdog forks, so that whichever process outlives the other can remove the folder.
void adopt_staged_copy(const std::string& folder);

// Empty in a dlrun that is installed.
std::string staged_copy_folder();

// Neither does anything in a dlrun that is installed.
void add_sent_programs_to_path(Environment& environment);
void remove_staged_copy();

// Where sbcast may put a job's staged files, in the order of trying. Other users cannot foresee the names.
std::vector<std::string> broadcast_paths(const PublicKey& head_key);

// sbcast reaches the nodes that have dlrun too, so any agent in a Slurm step may have such a file to remove.
void expect_broadcast(const PublicKey& head_key);
void remove_broadcast();

}  // namespace dlrun
