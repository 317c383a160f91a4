#include "record/folders.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <map>

#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "os/paths.hpp"
#include "os/random.hpp"
#include "output/files.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kLargestJournal = std::size_t{64} << 20U;
constexpr std::time_t kSecondsKept = std::time_t{90} * 24 * 60 * 60;
constexpr std::size_t kSample = 256;

using FileTime = std::pair<std::time_t, long>;

std::optional<FileTime> last_change(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileTime(status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

bool is_link(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 && S_ISLNK(status.st_mode);
}

// Makes up to `levels` folders. Under sudo, root's private folder would lock the user out of their own home's.
bool make_private_folders(const std::string& path, int levels) {
  struct stat above {};
  if (stat(parent_of(path).c_str(), &above) != 0) {
    if (errno != ENOENT || levels == 1 || !make_private_folders(parent_of(path), levels - 1)) return false;
  } else if (geteuid() == 0 && above.st_uid != 0) {
    return false;
  }
  return mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST;
}

bool is_old(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 && status.st_mtime < std::time(nullptr) - kSecondsKept;
}

bool has_expired(const std::string& folder) {
  if (!is_old(folder)) return false;
  if (is_link(folder)) return !last_change(folder);
  const auto is_file_old = [&](const std::string& name) { return is_old(resolve_path(folder, name)); };
  if (!std::ranges::all_of(list_directory(folder), is_file_old)) return false;
  const Descriptor journal = open_file(resolve_path(folder, kJournalName), O_RDWR);
  return !journal || flock(journal.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

}  // namespace

std::string Record::find(std::string_view name) const {
  const std::string own = resolve_path(folder, name);
  const std::string in_output = resolve_path(resolve_path(folder, kOutputLinkName), name);
  const auto own_change = last_change(own);
  return last_change(in_output) > own_change ? in_output : own_change ? own : "";
}

std::string Record::read_journal() const {
  std::string text;
  return read_file(find(kJournalName), kLargestJournal, text) == 0 ? text : "";
}

std::string records_of_user(const Environment& environment) {
  const std::string state = state_folder(environment);
  return state.empty() ? "" : state + "/jobs";
}

std::string records_of_output(const std::string& output_directory) { return own_path(output_directory, "jobs"); }

std::vector<Record> list_records(const std::string& records, std::string_view prefix) {
  std::multimap<FileTime, Record> by_time;
  for (const auto& name : list_directory(records)) {
    const Record record{name, resolve_path(records, name)};
    if (!name.starts_with(prefix) || is_link(record.folder)) continue;
    if (const auto changed = last_change(record.find(kJournalName))) by_time.emplace(*changed, record);
  }
  std::vector<Record> sorted;
  sorted.reserve(by_time.size());
  for (auto& [time, record] : by_time) sorted.push_back(std::move(record));
  return sorted;
}

std::optional<Record> find_record(const std::string& records, const std::string& name) {
  if (records.empty() || name.find('/') != std::string::npos) return std::nullopt;
  if (const auto folder = name.empty() ? std::nullopt : real_path(resolve_path(records, name))) {
    const Record record{name_of(*folder), *folder};
    if (!record.find(kJournalName).empty()) return record;
  }
  const auto found = list_records(records, name.empty() ? "" : name + "-");
  return found.empty() ? std::nullopt : std::optional(found.back());
}

bool make_record_folder(const std::string& folder) {
  constexpr int kLevelsInHome = 5;  // .local/state/dlrun/jobs/ID
  const std::string records = parent_of(folder);
  if (name_of(parent_of(records)) != kOwnFolder) return make_private_folders(folder, kLevelsInHome);
  refresh_folder(records);       // Another host may just have made the output directory.
  mkdir(records.c_str(), 0777);  // Other users may share it.
  return mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST;
}

void remove_old_records(const std::string& records) {
  const auto names = list_directory(records);
  const std::size_t first = random_value<std::uint32_t>();
  for (std::size_t index = 0; index < std::min(names.size(), kSample); ++index) {
    const std::string folder = resolve_path(records, names[(first + index) % names.size()]);
    if (has_expired(folder)) remove_tree(folder);
  }
}

}  // namespace dlrun
