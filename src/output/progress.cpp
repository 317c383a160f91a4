#include "output/progress.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <ctime>

#include "os/paths.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "output/formats.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kNoteName = "slurm-progress";

// A sample, so that a user with a great many jobs does not wait for a look at each.
void remove_old_notes(const std::string& folder) {
  constexpr std::time_t kOldAfter = std::time_t{90} * 24 * 3600;
  constexpr std::size_t kSample = 32;
  const auto names = list_directory(folder);
  const std::size_t first = random_token();
  for (std::size_t index = 0; index < std::min(names.size(), kSample); ++index) {
    const std::string path = resolve_path(folder, names[(first + index) % names.size()]);
    struct stat status {};
    if (lstat(path.c_str(), &status) == 0 && std::time(nullptr) - status.st_mtime > kOldAfter) remove_file(path);
  }
}

bool is_from_earlier_run(const std::string& path, const SlurmRun& run) {
  constexpr std::size_t kLargestNote = 65536;
  refresh_folder(parent_of(path));
  std::string text;
  read_file(path, kLargestNote, text);
  const auto noted = decode_slurm_run(text);
  return noted && noted->job == run.job && noted->restart_count < run.restart_count;
}

}  // namespace

void note_progress(const std::string& root, const SlurmRun& run) {
  overwrite_record(own_path(root, kNoteName), encode_slurm_run(run));
  if (run.state_file.empty() || !make_folders(parent_of(run.state_file))) return;
  overwrite_record(run.state_file, encode_slurm_run(run));
  remove_old_notes(parent_of(run.state_file));
}

bool had_progress(const std::string& root, const SlurmRun& run) {
  return is_from_earlier_run(own_path(root, kNoteName), run) ||
         (!run.state_file.empty() && is_from_earlier_run(run.state_file, run));
}

}  // namespace dlrun
