#include "output/location.hpp"

#include <mntent.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ctime>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "output/formats.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kNoteName = "slurm-job";
constexpr std::string_view kStampShape = "00000000-000000";

// Stands for %t, since no path can hold it.
constexpr char kStampSlot = '\0';

bool is_stamp(std::string_view text) {
  return std::equal(text.begin(), text.end(), kStampShape.begin(), kStampShape.end(), [](char letter, char shape) {
    return shape == '0' ? letter >= '0' && letter <= '9' : letter == shape;
  });
}

std::string fill(std::string_view path, std::string_view stamp) {
  const auto pieces = split(path, kStampSlot);
  return join({pieces.begin(), pieces.end()}, stamp);
}

// The absolute path, with slots in place of %t.
Result<std::string> expand(const std::string& pattern, const std::string& directory, const std::string& job) {
  if (pattern.empty() || pattern.find('\0') != std::string::npos) {
    return Error{format("--output-dir {} is not a path", quote(pattern)), "give a directory, such as runs/%j"};
  }
  std::string expanded = pattern.starts_with('/') ? "" : directory + '/';
  for (std::size_t index = 0; index < pattern.size(); ++index) {
    if (pattern[index] != '%') {
      expanded += pattern[index];
    } else if (const char letter = pattern[++index]; letter == 'j') {
      expanded += job;
    } else if (letter == 't' || letter == '%') {
      expanded += letter == 't' ? kStampSlot : '%';
    } else {
      return Error{
          format("--output-dir {} has the unknown field {}", quote(pattern), quote(pattern.substr(index - 1, 2))),
          "%j is the job id, %t the start time, and %% a percent sign"};
    }
  }
  std::string path;
  for (const auto part : split(expanded, '/')) {
    if (!part.empty() && part != ".") path.append("/").append(part);
  }
  return path.empty() ? "/" : path;
}

// Absent if there is none. A fault is an error, as going on would start the training from zero.
Result<std::optional<std::string>> find_earlier_directory(const std::string& path, const SlurmRun& run) {
  constexpr std::size_t kLargestNote = 65536;
  const std::size_t slot = path.find(kStampSlot);
  const std::string parent = parent_of(path.substr(0, slot));
  const std::string prefix = name_of(path.substr(0, slot));
  std::vector<std::string> names;
  if (const int failure = list_folder(parent, names); failure != 0 && failure != ENOENT) {
    return file_error("look for this requeued job's output directory in", parent, failure);
  }
  std::sort(names.begin(), names.end());

  std::optional<std::string> oldest;
  for (const auto& name : names) {
    if (!name.starts_with(prefix)) continue;
    const std::string stamp = name.substr(prefix.size(), kStampShape.size());
    if (!is_stamp(stamp)) continue;
    const std::string candidate = fill(path, stamp);
    const std::string note = own_path(candidate, kNoteName);
    std::string text;
    const int failure = read_file(note, kLargestNote, text);
    const bool is_foreign = failure == ENOENT || failure == ENOTDIR || failure == EACCES;
    if (failure != 0 && !is_foreign) return file_error("read", note, failure);
    const auto noted = decode_slurm_run(text);
    if (!noted || noted->job != run.job || noted->restart_count >= run.restart_count) continue;
    if (noted->command == run.command) return std::optional(candidate);
    if (!oldest) oldest = candidate;
  }
  return oldest;
}

std::set<std::string> mount_points_in(const char* table) {
  std::set<std::string> points;
  FILE* file = setmntent(table, "re");
  if (file == nullptr) return points;
  std::array<char, 8192> buffer{};
  for (mntent entry{}; getmntent_r(file, &entry, buffer.data(), buffer.size()) != nullptr;) {
    points.insert(resolve_path(entry.mnt_dir, ""));
  }
  endmntent(file);
  return points;
}

}  // namespace

std::string local_stamp(std::int64_t time) {
  const auto seconds = static_cast<std::time_t>(time);
  std::tm local{};
  localtime_r(&seconds, &local);
  return format("{:04}{:02}{:02}-{:02}{:02}{:02}", local.tm_year + 1900, local.tm_mon + 1, local.tm_mday, local.tm_hour,
                local.tm_min, local.tm_sec);
}

Result<std::string> resolve_output_directory(const std::string& pattern, const std::string& directory,
                                             const std::string& job, std::int64_t start_time,
                                             const std::optional<SlurmRun>& slurm) {
  auto path = expand(pattern, directory, job);
  if (!path || path->find(kStampSlot) == std::string::npos) return path;
  if (slurm && slurm->restart_count > 0) {
    const auto earlier = find_earlier_directory(*path, *slurm);
    if (!earlier) return earlier.error();
    if (*earlier) return **earlier;
  }
  return fill(*path, local_stamp(start_time));
}

Result<> check_mounted(const std::string& root) {
  std::string nearest = resolve_path(root, kCheckpointFolder);
  while (!is_present(nearest) && nearest != parent_of(nearest)) nearest = parent_of(nearest);
  const auto real = real_path(nearest);
  if (!real || !mount_points_in("/etc/fstab").contains(resolve_path(*real, ""))) return Done{};
  if (!list_directory(*real).empty() || mount_points_in("/proc/self/mounts").contains(resolve_path(*real, "")))
    return Done{};
  return Error{format("the output directory {} needs the file system {}, which /etc/fstab lists but is not mounted",
                      quote(root), quote(*real)),
               "mount it, or choose another directory; without it the job would start from zero"};
}

Result<> note_slurm_run(const std::string& root, const SlurmRun& run) {
  const std::string path = own_path(root, kNoteName);
  if (auto made = make_folders(parent_of(path)); !made) return made;
  if (const int failure = overwrite_record(path, encode_slurm_run(run))) return file_error("write", path, failure);
  return Done{};
}

namespace {

constexpr std::string_view kProgressNote = "slurm-progress";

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
  overwrite_record(own_path(root, kProgressNote), encode_slurm_run(run));
  if (run.state_file.empty() || !make_folders(parent_of(run.state_file))) return;
  overwrite_record(run.state_file, encode_slurm_run(run));
  remove_old_notes(parent_of(run.state_file));
}

bool had_progress(const std::string& root, const SlurmRun& run) {
  return is_from_earlier_run(own_path(root, kProgressNote), run) ||
         (!run.state_file.empty() && is_from_earlier_run(run.state_file, run));
}

}  // namespace dlrun
