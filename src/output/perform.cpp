#include "output/perform.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <ctime>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "output/checkpoints.hpp"
#include "output/files.hpp"
#include "output/location.hpp"
#include "output/memo.hpp"
#include "output/ownership.hpp"
#include "output/publication.hpp"
#include "output/threads.hpp"
#include "output/visibility.hpp"

namespace dlrun {
namespace {

template <typename Value>
Result<> store(Result<Value> result, Value& place) {
  if (!result) return result.error();
  place = std::move(*result);
  return Done{};
}

bool has_room(const std::string& folder, std::int64_t bytes) {
  struct statvfs status {};
  return statvfs(folder.c_str(), &status) != 0 ||
         status.f_bavail * status.f_frsize >= static_cast<std::uint64_t>(bytes);
}

// It only reads the links in /proc and follows none, as one may lead to some other, stalled file system.
std::set<std::string> open_files_under(const std::string& prefix, mode_t access) {
  std::array<char, PATH_MAX> buffer{};
  std::set<std::string> found;
  for (const pid_t pid : list_descendants()) {
    const std::string descriptors = format("/proc/{}/fd", pid);
    for (const auto& number : list_directory(descriptors)) {
      const std::string link = resolve_path(descriptors, number);
      const ssize_t size = readlink(link.c_str(), buffer.data(), buffer.size());
      const std::string_view target(buffer.data(), size > 0 ? size : 0);
      if (!target.starts_with(prefix) || target.ends_with(" (deleted)")) continue;
      struct stat status {};  // The link's own mode tells how the file was opened.
      if (lstat(link.c_str(), &status) == 0 && (status.st_mode & access) != 0) {
        found.emplace(target.substr(prefix.size()));
      }
    }
  }
  return found;
}

// By descendants of this process. A mapping whose descriptor was closed is not seen.
std::vector<std::string> files_open_for_writing(const std::string& folder) {
  const auto real = real_path(folder);
  if (!real) return {};
  const auto found = open_files_under(resolve_path(*real, ""), S_IWUSR);
  return {found.begin(), found.end()};
}

// Whether a descendant has any file under `folder` open or mapped.
bool is_in_use(const std::string& folder) {
  const auto real = real_path(folder);
  if (!real) return false;
  const std::string prefix = resolve_path(*real, "");
  return !open_files_under(prefix, S_IRUSR | S_IWUSR).empty() ||
         std::ranges::any_of(list_descendants(), [&](pid_t pid) {
           return read_small_file(format("/proc/{}/maps", pid)).value_or("").find(prefix) != std::string::npos;
         });
}

struct Performer {
  OutputAccess& access;
  const std::string& root;
  FileOperationDone done;

  Result<> operator()(TakeLease& work) {
    if (work.must_exist) {
      refresh_folder(root);
      done.missing = is_gone(check_directory(root, F_OK));
      if (done.missing) return Done{};
    }
    if (auto mounted = check_mounted(root); !mounted) return mounted;
    if (auto taken = store(Lease::take(root, access.self, access.on_wait), access.lease); !taken) return taken;
    done.owner = access.lease->owner().agent;
    if (auto writable = check_writable(root); !writable || !access.lease->is_held()) return writable;
    if (!access.is_standalone) clear_staging(root);  // Standalone programs publish without the lease.
    if (auto noted = access.slurm_run ? note_slurm_run(root, *access.slurm_run) : Done{}; !noted) return noted;
    return store(survey_as_owner(root), done.found);
  }

  Result<> operator()(NoteProgress& /*work*/) const {
    if (access.slurm_run) note_progress(root, *access.slurm_run);
    return Done{};
  }

  Result<> operator()(RecallProgress& /*work*/) {
    done.had_progress = access.slurm_run && had_progress(root, *access.slurm_run);
    return Done{};
  }

  Result<> operator()(ProveShared& work) const { return prove_shared(root, work.owner); }

  Result<> operator()(OnCheckpoints& work) {
    using Action = OnCheckpoints::Action;
    if (work.action == Action::kSync) {
      if (access.is_standalone) return store(sync_checkpoint(root, work.names.at(0)), done.files);
      // In this order, a file that is not reported has its final size.
      done.open_files = files_open_for_writing(checkpoint_path(root, work.names.at(0)));
      auto files = sync_checkpoint(root, work.names.at(0));
      if (files && count_listable(*files) < files->size()) {
        return Error{format("it has {} files, and with paths of this length the limit is {}", files->size(),
                            count_listable(*files)),
                     "save fewer files, for example one archive for each rank"};
      }
      return store(std::move(files), done.files);
    }
    if (work.action == Action::kCheck) {
      Manifest manifest;
      auto checked = store(check_checkpoint(root, work.names.at(0)), manifest);
      manifest.files.resize(count_listable(manifest.files));  // A standalone program may have saved more.
      done.files = std::move(manifest.files);
      return checked;
    }
    if (work.action == Action::kFindUse) {
      if (is_in_use(checkpoint_path(root, work.names.at(0)))) done.names = work.names;
      return Done{};
    }
    return change_checkpoints(work);
  }

  Result<> change_checkpoints(const OnCheckpoints& work) {
    using Action = OnCheckpoints::Action;
    const std::string folder = resolve_path(root, kCheckpointFolder);
    for (Backoff backoff(kMinute); work.room > 0 && access.is_erasing() && !has_room(folder, work.room);) {
      if (!backoff.wait()) break;
    }
    if (work.action == Action::kMark) done.found = find_needed(root, work.names, work.kept);
    const auto change = work.action == Action::kCreate     ? create_checkpoint
                        : work.action == Action::kMark     ? mark_checkpoint
                        : work.action == Action::kUnmark   ? unmark_checkpoint
                        : work.action == Action::kWithdraw ? withdraw_checkpoint
                                                           : erase_checkpoint;
    for (const auto& name : work.names) {
      if (auto held = access.lease->confirm(); !held) return held;
      if (std::ranges::find(done.found, name, &Found::name) != done.found.end()) continue;
      if (auto changed = change(root, name); !changed) return changed;
      if (work.action == Action::kErase && is_present(checkpoint_path(root, name))) done.names.push_back(name);
    }
    return Done{};
  }

  Result<> operator()(HashFiles& work) { return store(hash_files(root, work.checkpoint, work.files), done.files); }

  Result<> operator()(WriteManifest& work) const {
    if (auto held = access.lease->confirm(); !held) return held;
    work.manifest.summary.time = std::time(nullptr);
    return write_manifest(root, work.checkpoint, work.manifest);
  }

  Result<> operator()(Look& work) {
    constexpr std::size_t kMostNames = 4096;
    constexpr std::size_t kMostChanges = 100'000;
    std::vector<std::string> names;
    if (work.changed_within) {
      done.names = list_recent_changes(root, *work.changed_within);
      done.names.resize(std::min(done.names.size(), kMostChanges));
      names = list_directory(root);
      names.insert(names.end(), done.names.rbegin(), done.names.rend());
    }
    names.resize(std::min(names.size(), kMostNames));
    for (auto& name : names) work.files.push_back({std::move(name)});
    // A link may lead to what only this node has.
    for (auto& file : work.files) {
      if (work.afresh) refresh_names(root, {file.path});
      struct stat status {};
      const bool exists = lstat(resolve_path(root, file.path).c_str(), &status) == 0;
      if (!S_ISREG(status.st_mode) || status.st_size != file.size) file.size = kAnySize;
      if (exists && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))) done.files.push_back(std::move(file));
    }
    return Done{};
  }

  Result<> operator()(AwaitFiles& work) {
    const std::string base = work.folder.empty() ? root : resolve_path(root, work.folder);
    refresh_names(base, work.changed);
    done.files = await_visibility(base, work.files, work.limit);
    return Done{};
  }

  Result<> operator()(OnPublication& work) {
    using Action = OnPublication::Action;
    if (work.action == Action::kStage) return store(stage_publication(root, work.name), done.staged);
    if (work.action == Action::kInstall) {
      auto installed = install_publication(root, work.name, work.staged);
      if (installed) done.files = sample_tree(root, work.name);
      return installed;
    }
    if (work.action == Action::kRemove) return remove_published(root, work.name);
    discard_publication(work.staged);
    return Done{};
  }

  Result<> operator()(Recall& work) {
    done.memo = recall(root, work.key);
    return done.memo ? Done{} : forget(root, work.key);
  }

  Result<> operator()(FlushAll& /*work*/) const {
    if (auto made = access.is_standalone ? make_folders(root) : Done{}; !made) return made;
    const Descriptor directory(open(root.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (directory && syncfs(directory.get()) == 0) return Done{};
    const std::string reason = error_text(errno);
    return Error{format("cannot flush {}: {}", quote(root), reason)};
  }

  Result<> operator()(Remember& work) const { return remember(root, work.key, work.result); }
};

}  // namespace

FileOperationDone perform(FileOperation operation, OutputAccess& access) {
  Performer performer{access, access.root, {operation.round}};
  if (const auto result = std::visit(performer, operation.work); !result) performer.done.error = result.error();
  return std::move(performer.done);
}

}  // namespace dlrun
