#include "sync/selection.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "sync/store.hpp"

namespace dlrun::snapshot {
namespace {

constexpr Milliseconds kTimeForGit = 10 * kMinute;

bool is_repository(const std::string& folder) { return is_present(under(folder, ".git")); }

class Git {
 public:
  Git(std::string path, Environment environment) : path_(std::move(path)), environment_(std::move(environment)) {
    // In a hook of git's, these name another repository than the directory's.
    for (const char* name : {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"}) environment_.erase(name);
  }

  // The files in `folder` that are tracked or not ignored, each ended by a NUL. A repository within it is one name.
  Result<std::string> list(const std::string& folder) const {
    std::string top = folder;
    while (top != "/" && !is_repository(top)) top = parent_of(top);
    if (is_repository(top)) {
      auto listed = list_with(folder, {});
      // A repository around the folder may ignore all of it, and is then not about it.
      if (!listed || !listed->empty() || top == folder) return listed;
    }
    const std::string empty = under(lookup(environment_, "TMPDIR").value_or("/tmp"), "dlrun-git-" + random_name());
    auto listed = run(folder, {"init", "--quiet", "--bare", "--template=", empty});
    if (listed) listed = list_with(folder, {"--git-dir", empty, "--work-tree", folder});
    remove_tree(resolve_path(folder, empty));
    return listed;
  }

 private:
  Result<std::string> list_with(const std::string& folder, std::vector<std::string> words) const {
    words.insert(words.end(), {"ls-files", "-z", "--cached", "--others", "--exclude-standard"});
    words.insert(words.end(), {"--exclude=slurm-*.out", "--exclude=nohup.out"});  // They may be huge.
    return run(folder, std::move(words));
  }

  Result<std::string> run(const std::string& folder, std::vector<std::string> words) const {
    words.insert(words.begin(), "git");
    auto output = capture_output({path_, words, environment_, folder}, kTimeForGit);
    if (output) return output;
    return Error{format("--sync cannot tell what git ignores in {}: {}", quote(folder), output.error().message),
                 "to see why, run this there: " + printable(join(words, " "))};
  }

  std::string path_;
  Environment environment_;
};

// What git lists, and the folders on the way to it.
class Listed {
 public:
  void add(const std::string& folder, std::string_view listing) {
    const auto names = split(listing, '\0');
    paths_.reserve(paths_.size() + 2 * names.size());
    for (std::string_view name : names) {
      if (name.ends_with('/')) name.remove_suffix(1);
      std::string path = under(folder, name);
      while (paths_.insert(path).second && path.find('/') != std::string::npos) path = parent_of(path);
    }
  }

  bool has(const std::string& path) const { return paths_.contains(path); }

 private:
  std::unordered_set<std::string> paths_;
};

// --writer-only keeps its files in any working directory.
bool is_output_directory(const std::string& folder) {
  const auto names = list_directory(under(folder, kOwnFolder));
  return std::ranges::any_of(names, [](const std::string& name) { return name != "diverted"; });
}

bool may_be_missed(const Entry& entry) {
  const std::string name = name_of(entry.path);
  const bool is_of_tool = name == kPythonCache || name.ends_with(".pyc") || name.ends_with(".egg-info") ||
                          (name.starts_with('.') && name != ".env") || is_log(entry);
  return !is_of_tool && entry.kind != Kind::kOther;
}

struct Part {
  std::string path;
  std::int64_t bytes = 0;
  std::int64_t files = 0;
};

// What is directly in `folder`, largest first.
std::vector<Part> parts_of(const Selection& selection, const std::string& folder, std::int64_t Part::*measure) {
  std::map<std::string, Part> by_path;
  for (const auto& [entry, stamp] : selection.files) {
    if (entry.is_folder() || !entry.path.starts_with(folder)) continue;
    const auto slash = entry.path.find('/', folder.size());
    Part& part = by_path[slash == std::string::npos ? entry.path : entry.path.substr(0, slash + 1)];
    part.bytes += stamp.size;
    ++part.files;
  }
  std::vector<Part> parts;
  parts.reserve(by_path.size());
  for (const auto& [path, part] : by_path) parts.push_back({path, part.bytes, part.files});
  std::stable_sort(parts.begin(), parts.end(), [&](auto& one, auto& other) { return one.*measure > other.*measure; });
  return parts;
}

Error too_large(const Selection& selection, const std::string& directory) {
  constexpr std::size_t kShown = 5;
  const auto measure = selection.bytes > kMostBytes ? &Part::bytes : &Part::files;
  std::string message =
      format("{} is too large for --sync: it has {} in {}, and the limits are {} and {} files. Its largest parts:",
             quote(directory), describe_bytes(selection.bytes), count_of(selection.file_count, "file"),
             describe_bytes(kMostBytes), kMostFiles);
  std::vector<Part> parts = parts_of(selection, "", measure);
  parts.resize(std::min(parts.size(), kShown));
  for (Part part : parts) {
    while (part.path.ends_with('/')) {
      Part largest = parts_of(selection, part.path, measure).front();
      if (10 * (largest.*measure) < 9 * (part.*measure)) break;
      part = std::move(largest);
    }
    message += format("\n  {:>10}  {}{}", describe_bytes(part.bytes), printable(part.path),
                      part.path.ends_with('/') ? format(" ({})", count_of(part.files, "file")) : "");
  }
  return {message, "name what the job does not need in .gitignore, and put data on the nodes by other means"};
}

}  // namespace

Result<Selection> select_files(const JobSpec& job, const Environment& environment) {
  const SyncOptions& sync = job.sync;
  const std::string& top = sync.real_directory;
  const auto program = find_executable("git", environment);
  if (!program) return Error{"--sync needs git to read .gitignore, and git is not on PATH", "install git on this host"};
  const Git git(real_path(*program).value_or(*program), environment);

  const auto in_source = [&](const std::string& path) {
    return relative_path(normal_path(path), under(sync.copy, sync.within));
  };
  const std::string working = in_source(job.directory);
  std::vector<std::string> outputs;
  for (const auto* path : {&job.output.directory, &job.streams.log_directory, &job.torchrun.logs.directory}) {
    if (!path->empty()) outputs.push_back(in_source(*path));
  }
  if (!job.output.directory.empty()) {  // It may be the working directory.
    for (const std::string_view name : {kCheckpointFolder, std::string_view("ranks")})
      outputs.push_back(in_source(under(job.output.directory, name)));
  }
  std::vector<std::string> own;  // They lie in a directory that is a home.
  for (const auto& folder : {folder_of_copies(environment), state_folder(environment)})
    own.push_back(relative_path(real_path(folder).value_or(folder), top));

  Listed listed;
  Selection selection;
  std::optional<Error> failure;
  const auto list = [&](const std::string& folder) {
    const auto listing = git.list(under(top, folder));
    listing ? listed.add(folder, *listing) : void(failure = listing.error());
  };
  const auto is_wanted = [&](const Entry& entry) {
    if (!entry.is_folder()) return listed.has(entry.path) && entry.kind != Kind::kOther;
    const std::string path = under(top, entry.path);
    std::vector<std::string> names;
    if (!listed.has(entry.path)) return list_folder(path, names) == 0 && names.empty();
    if (is_repository(path)) list(entry.path);
    return is_within(working, entry.path) ||
           (std::ranges::count(outputs, entry.path) == 0 && !is_output_directory(path));
  };
  list("");
  const auto walked = walk(top, [&](Stamped file) {
    const std::string name = name_of(file.entry.path);
    if (failure || name == ".git" || name == kOwnFolder || std::ranges::count(own, file.entry.path) > 0) return false;
    if (!is_wanted(file.entry)) {
      if (!listed.has(file.entry.path) && may_be_missed(file.entry)) selection.ignored.push_back(file.entry.path);
      if (name != kPythonCache) selection.left_out.push_back(std::move(file.entry.path));
      return false;
    }
    selection.file_count += file.entry.is_folder() ? 0 : 1;
    selection.bytes += file.entry.is_file() ? file.stamp.size : 0;
    selection.files.push_back(std::move(file));
    return true;
  });
  if (failure) return *failure;
  if (!walked) return walked.error();
  if (selection.bytes > kMostBytes || selection.file_count > kMostFiles) return too_large(selection, sync.directory);
  return selection;
}

}  // namespace dlrun::snapshot
