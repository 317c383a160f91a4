#include "container/apptainer.hpp"

#include <unistd.h>

#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "machine/host_hwloc.hpp"
#include "machine/installation.hpp"
#include "os/paths.hpp"
#include "variables/container.hpp"
#include "variables/forwarding.hpp"

namespace dlrun {
namespace {

// The node's variables, and the user's settings for the runtime. The user's home may be a laptop's.
Environment runtime_environment(const ContainerPlan& plan) {
  Environment environment = current_environment();
  environment.erase(kContainerVariable);
  for (const auto& [name, value] : plan.variables) {
    const bool is_folder = name.ends_with("HOME") || name.ends_with("DIR");
    if (!is_folder || check_directory(name == "HOME" || name == "TMPDIR" ? value : parent_of(value), W_OK) == 0)
      environment[name] = value;
  }
  return environment;
}

// A login by ssh seldom has these on its PATH, since most .bashrc files return early.
std::vector<std::string> folders_of_own_programs() {
  const std::string home = lookup(current_environment(), "HOME").value_or("");
  std::vector<std::string> folders;
  for (const char* prefix : {".local", ".pixi", "miniforge3", "miniconda3", "anaconda3", "micromamba"}) {
    const std::string top = format("{}/{}", home, prefix);
    folders.push_back(top + "/bin");
    for (const auto& name : list_directory(top + "/envs")) folders.push_back(format("{}/envs/{}/bin", top, name));
  }
  const std::string environments = read_small_file(home + "/.conda/environments.txt").value_or("");
  for (const auto prefix : split(environments, '\n')) folders.push_back(format("{}/bin", prefix));
  return folders;
}

std::optional<std::string> find_runtime(const ContainerPlan& plan, const Environment& environment) {
  for (const auto& folders : {plan.runtime_folders, search_path(environment), folders_of_own_programs()}) {
    for (const char* name : {"apptainer", "singularity"}) {
      for (const auto& folder : folders) {
        if (std::string path = resolve_path(folder, name); path.starts_with('/') && check_file(path, X_OK) == 0)
          return path;
      }
    }
  }
  return std::nullopt;
}

// The value of --mount is a line of CSV. --bind could hold no comma or colon.
std::string csv_field(std::string_view name, std::string_view value) {
  std::string field = format("\"{}=", name);
  for (const char letter : value) field.append(letter == '"' ? 2 : 1, letter);
  return field + '"';
}

// One by one, since they may lie in /usr/bin and /usr/lib.
void mount_own_files(std::vector<Mount>& mounts) {
  std::vector<OwnFile> files = list_own_binaries();
  files.push_back({resolve_path(parent_of(own_executable()), "dlrun-ctl"), "bin/dlrun-ctl"});
  files.push_back({parent_of(own_data("python")), "share/dlrun"});
  for (const auto& name : list_directory(parent_of(own_library(kClientLibraryName)))) {
    if (name.starts_with(kClientLibraryName)) files.push_back({own_library(name), "lib/" + name});
  }
  for (auto& file : list_hwloc_files()) files.push_back(std::move(file));
  for (const auto& [path, name] : files) {
    if (const auto source = real_path(path))
      mounts.push_back({*source, resolve_path(kOwnFolderInContainer, name), true});
  }
}

}  // namespace

Result<Command> apptainer_command(const ContainerPlan& plan, const std::vector<std::string>& arguments,
                                  const Environment& variables) {
  const Environment environment = runtime_environment(plan);
  const auto runtime = find_runtime(plan, environment);
  if (!runtime)
    return Error{"neither apptainer nor singularity is on its PATH or in a conda environment", "", kExitNoRuntime};
  const std::string image = expand_home(plan.image, environment);
  if (is_image_path(image) && access(image.c_str(), R_OK) != 0)
    return Error{format("cannot read the image {}: {}", quote(image), error_text(errno)), "", kExitNoImage};
  auto mounts = gather_mounts(
      plan, environment,
      {"HOME", "TMPDIR", "SLURM_TMPDIR", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "HF_HOME", "TORCH_HOME"});
  if (!mounts) return Error{mounts.error().message, "", kExitNoMount};
  mount_own_files(*mounts);

  Command command{*runtime, {name_of(*runtime), "--quiet", "exec", "--pwd", "/"}, environment, "/"};
  auto& words = command.arguments;
  if (access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0) words.emplace_back("--nv");
  if (access("/dev/kfd", F_OK) == 0) words.emplace_back("--rocm");
  // Without root, Apptainer mounts an image with FUSE, and gives up if it may not.
  const bool is_unpacked = check_directory(image, F_OK) == 0;
  if (words[0] == "apptainer" && !is_unpacked && geteuid() != 0 && access("/dev/fuse", R_OK | W_OK) != 0)
    words.emplace_back("--unsquash");
  for (const auto& [source, target, is_read_only] : *mounts) {
    words.insert(words.end(), {"--mount", format("type=bind,{},{}{}", csv_field("source", source),
                                                 csv_field("destination", target), is_read_only ? ",ro" : "")});
  }
  words.insert(words.end(), {image, resolve_path(kOwnFolderInContainer, "bin/dlrun")});
  words.insert(words.end(), arguments.begin(), arguments.end());

  // Apptainer replaces the last two in the container, and may need them itself.
  std::erase_if(command.environment, [](const auto& variable) {
    return locates_host_software(variable.first) && variable.first != "PATH" && variable.first != "LD_LIBRARY_PATH";
  });
  // Outside a system package, its helpers lie beside it.
  command.environment["PATH"] = join(search_path(environment), ":") + ":" + parent_of(*runtime);
  Environment settings = variables;
  settings[kHostVariables] = fingerprint_variables(command.environment);
  for (const auto& [name, value] : environment) {
    if (is_device_mask(name)) settings[name] = value;  // The node's grant wins over the image's default.
  }
  const std::string prefix = words[0] == "apptainer" ? "APPTAINERENV_" : "SINGULARITYENV_";
  for (const auto& [name, value] : settings) command.environment[prefix + name] = value;
  return command;
}

}  // namespace dlrun
