#include "container/plan.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "protocol/packing.hpp"
#include "sync/store.hpp"
#include "variables/torchrun_logs.hpp"

namespace dlrun {
namespace {

bool concerns_runtime(const std::string& name) {
  const bool is_place = name == "HOME" || name == "TMPDIR" || name == "XDG_STATE_HOME" || name == "XDG_CACHE_HOME" ||
                        name == "XDG_DATA_HOME" || name == "HF_HOME" || name == "TORCH_HOME";
  return is_place || name.starts_with("APPTAINER") || name.starts_with("SINGULARITY") ||
         to_lower(name).ends_with("_proxy");
}

// Mounted from the host, these would replace the image's own programs.
bool belongs_to_image(const std::string& path) {
  const auto parts = split_words("/bin /boot /dev /etc /lib /lib64 /proc /sbin /sys /usr/bin /usr/lib /usr/lib64");
  return path == "/" || path == "/usr" || path == "/usr/local" || path == "/opt" || path == "/var" ||
         std::ranges::any_of(parts, [&](auto part) { return is_within(path, part); });
}

// As in data -> /scratch/data.
std::vector<std::string> linked_from(const std::string& directory) {
  std::vector<std::string> targets;
  for (const auto& name : list_directory(directory)) {
    std::string target(PATH_MAX, '\0');
    const ssize_t length = readlink(resolve_path(directory, name).c_str(), target.data(), target.size());
    if (length <= 0) continue;
    target.resize(static_cast<std::size_t>(length));
    targets.push_back(target.starts_with('/') ? target : real_path(resolve_path(directory, name)).value_or(""));
  }
  return targets;
}

}  // namespace

ContainerPlan plan_container(const JobSpec& job) {
  ContainerPlan plan{job.container.image, job.container.mounts};
  // A node's copy is in its home.
  const auto is_in_copy = [&](const std::string& path) {
    return !job.sync.copy.empty() && is_within(path, job.sync.copy);
  };
  if (!is_in_copy(job.directory)) plan.directory = job.directory;
  for (const auto& folder : {job.output.directory, job.streams.log_directory, job.torchrun.logs.directory}) {
    if (folder.starts_with('/') && folder != kNoLogs && !is_in_copy(folder)) plan.output_folders.push_back(folder);
  }
  if (!job.sync.directory.empty()) {
    plan.beside_snapshot = linked_from(job.sync.directory);
    plan.beside_snapshot.push_back(job.sync.directory);
  }
  for (const Environment* variables : {&job.forwarded, &job.overrides}) {
    for (const auto& [name, value] : *variables) {
      if (concerns_runtime(name)) plan.variables[name] = value;
    }
  }
  plan.copy = job.sync.copy;
  plan.chosen_copies = job.overrides.contains("XDG_DATA_HOME") ? snapshot::folder_of_copies(job.overrides) : "";
  if (job.overrides.contains("PATH")) plan.runtime_folders = search_path(job.overrides);
  for (const char* name : {"apptainer", "singularity"}) {
    if (const auto path = find_executable(name, current_environment()))
      plan.runtime_folders.push_back(parent_of(*path));
  }
  return plan;
}

std::string encode_container_plan(const ContainerPlan& plan) { return to_hex(packing::to_bytes(plan)); }

std::optional<ContainerPlan> decode_container_plan(std::string_view text) {
  return packing::from_bytes<ContainerPlan>(from_hex(text).value_or(""));
}

std::string expand_home(const std::string& path, const Environment& environment) {
  return path.starts_with("~/") ? lookup(environment, "HOME").value_or("") + path.substr(1) : path;
}

Result<std::vector<Mount>> gather_mounts(const ContainerPlan& plan, const Environment& environment,
                                         const std::vector<std::string>& places) {
  std::vector<Mount> mounts;
  const std::string copies = plan.chosen_copies.empty() ? snapshot::folder_of_copies(environment) : plan.chosen_copies;
  const bool has_copy = !plan.copy.empty() && snapshot::make_folder_of_copies(copies) == 0;
  for (const Mount& mount : plan.mounts) {
    mounts.push_back(
        {expand_home(mount.source, environment), expand_home(mount.target, environment), mount.is_read_only});
    if (has_copy && is_within(mount.source, plan.copy))
      make_directories(mounts.back().source.replace(0, parent_of(plan.copy).size(), copies));
    if (access(mounts.back().source.c_str(), F_OK) != 0)
      return Error{format("cannot mount {}: {}", quote(mounts.back().source), error_text(errno))};
  }
  const std::vector<Mount> users = mounts;
  const auto is_wanted = [&](const std::string& path) {
    const auto covers = [&](const Mount& mount) { return is_within(path, mount.target); };
    const auto is_same = [&](const Mount& mount) { return mount.target == path; };
    return path.starts_with('/') && !belongs_to_image(path) && std::ranges::none_of(users, covers) &&
           std::ranges::none_of(mounts, is_same);
  };
  for (const auto& folder : plan.output_folders) {
    if (!is_wanted(folder)) continue;
    if (const int problem = make_directories(folder))
      return Error{format("cannot make {}: {}", quote(folder), error_text(problem))};
    mounts.push_back({folder, folder});
  }
  // A working directory that the host lacks may be the image's.
  std::vector<std::string> others = linked_from(plan.directory);
  others.push_back(plan.directory);
  others.push_back(plan.chosen_copies);
  others.insert(others.end(), plan.beside_snapshot.begin(), plan.beside_snapshot.end());
  for (const auto& name : places) others.push_back(lookup(environment, name).value_or(""));
  for (const auto& path : others) {
    if (is_wanted(path) && access(path.c_str(), F_OK) == 0) mounts.push_back({path, path});
  }

  // A folder that is mounted inside another could no longer be renamed, nor a file moved between the two.
  std::ranges::stable_sort(mounts, {}, &Mount::target);
  std::vector<Mount> needed;
  for (const Mount& mount : mounts) {
    const auto shows_it = [&](const Mount& outer) {
      return outer.source == outer.target && mount.source == mount.target && !mount.is_read_only &&
             !outer.is_read_only && is_within(mount.target, outer.target) &&
             is_within(real_path(mount.source).value_or(""), real_path(outer.source).value_or(""));
    };
    if (std::ranges::none_of(needed, shows_it)) needed.push_back(mount);
  }
  return needed;
}

}  // namespace dlrun
