#include "cli/container_choice.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "container/pyxis.hpp"
#include "os/paths.hpp"
#include "sync/source.hpp"
#include "sync/store.hpp"

namespace dlrun {
namespace {

// A path from ~/ is left for each node.
std::string make_absolute(const std::string& path, const std::string& directory) {
  return path.starts_with("~/") ? path : normal_path(resolve_path(directory, path));
}

// A mistyped file must not be looked for on Docker Hub, so a name there needs a tag or a registry.
std::string locate_image(const std::string& typed, const std::string& directory) {
  if (typed.find("://") != std::string::npos) return typed;
  const std::string path = make_absolute(typed, directory);
  const std::size_t slash = typed.find('/');
  const bool has_registry = slash != std::string::npos && typed.find('.') < slash;
  const bool is_name =
      typed.find_first_of("./~") != 0 && (has_registry || typed.find_first_of(":#") != std::string::npos);
  return is_name && access(path.c_str(), F_OK) != 0 ? "docker://" + typed : path;
}

bool has_option(const Request& request, std::string_view name) {
  return std::ranges::any_of(request.pyxis_options, [&](const std::string& word) { return word.starts_with(name); });
}

// Pyxis's own flags have Pyxis's meaning and the site's defaults.
Result<> use_pyxis(const Request& request, const Environment& environment, Launch& launch) {
  JobSpec& job = launch.settings.job;
  job.container.runtime = ContainerRuntime::kPyxis;
  ContainerPlan plan = plan_container(job);
  const bool is_named_by_pyxis = has_option(request, "--container-image") || has_option(request, "--container-name");
  if (has_option(request, "--container-image") || request.container.image.empty()) plan.image.clear();
  if (has_option(request, "--container-workdir")) plan.directory.clear();
  // The job writes into its copy, and the home may not be mounted.
  if (!job.sync.copy.empty()) plan.output_folders.push_back(parent_of(snapshot::own_store(job).copy()));
  if (request.action == Request::Action::kDryRun) {  // It makes no folder.
    plan.output_folders.clear();
    std::erase_if(plan.mounts, [&](const Mount& it) { return !plan.copy.empty() && is_within(it.source, plan.copy); });
    plan.copy.clear();
  }
  if (!is_named_by_pyxis) plan.mounts.insert(plan.mounts.begin(), {"/tmp", "/tmp"});  // Enroot's is lost at the end.
  const bool hides_home = is_named_by_pyxis || has_option(request, "--no-container-mount-home");
  auto options = pyxis_options(plan, environment,
                               hides_home ? std::vector<std::string>() : std::vector<std::string>{"HOME", "HF_HOME"});
  if (!options) return options.error();
  // What is written into the container itself would be lost with it.
  if (!is_named_by_pyxis && !has_option(request, "--container-writable") && !has_option(request, "--container-save"))
    options->emplace_back("--container-readonly");
  auto& arguments = launch.transport.slurm_arguments;
  arguments.insert(arguments.end(), options->begin(), options->end());
  arguments.insert(arguments.end(), request.pyxis_options.begin(), request.pyxis_options.end());
  return Done{};
}

}  // namespace

Result<> choose_container(const Request& request, const Environment& environment, Launch& launch,
                          std::vector<Note>& notes) {
  JobSpec& job = launch.settings.job;
  const auto& options = request.pyxis_options;
  const auto value_of = [&](std::string_view name) {
    const auto found = std::ranges::find_if(options, [&](const std::string& word) { return word.starts_with(name); });
    return found == options.end() ? "" : found->substr(std::min(name.size() + 1, found->size()));
  };
  std::string typed = request.container.image.empty() ? value_of("--container-image") : request.container.image;
  if (!request.container.image.empty() && has_option(request, "--container-image"))
    return Error{"--container and --container-image both name an image", "leave one out"};
  if (typed.empty() && !has_option(request, "--container-name")) {
    if (request.container.mounts.empty() && options.empty()) return Done{};
    return Error{format("{} needs a container", options.empty() ? "--mount" : split(options[0], '=')[0]),
                 "add --container IMAGE"};
  }
  // Relative paths are the shell's, whatever directory the workers get.
  const std::string here =
      request.directory || !job.sync.directory.empty() ? real_path(".").value_or("/") : job.directory;
  job.container.image = typed.empty() ? value_of("--container-name") : locate_image(typed, here);
  for (const auto& [source, target, is_read_only] : request.container.mounts)
    job.container.mounts.push_back({make_absolute(source, here), make_absolute(target, here), is_read_only});
  if (auto placed = job.sync.directory.empty() ? Done{} : snapshot::place_mounts(job, environment); !placed)
    return placed;
  job.user.python_folder.clear();
  if (job.container.image.find("://") != std::string::npos && request.action != Request::Action::kDryRun)
    notes.push_back(
        {Verbosity::kNormal, format("a node that has not pulled {} yet may need minutes", printable(typed))});

  const bool by_srun = launch.transport.via == Via::kSrun;
  if (by_srun && (!options.empty() || !is_apptainers_image(job.container.image)) && has_pyxis(environment))
    return use_pyxis(request, environment, launch);
  if (!options.empty()) {
    return Error{format("{} is a flag of Pyxis, {}", split(options[0], '=')[0],
                        by_srun ? "which this Slurm does not have" : "and this job does not start with srun"),
                 "use --container IMAGE and --mount SRC:DST, which also work with Apptainer"};
  }
  if (!is_image_path(job.container.image)) std::ranges::replace(job.container.image, '#', '/');  // Enroot's spelling.
  return Done{};
}

}  // namespace dlrun
