#include "container/pyxis.hpp"

#include <unistd.h>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"

namespace dlrun {
namespace {

// Enroot writes nvcr.io/nvidia/pytorch:25.01 as nvcr.io#nvidia/pytorch:25.01. Older releases know no other way.
std::string enroot_name(std::string image) {
  constexpr std::string_view kScheme = "docker://";
  if (image.starts_with(kScheme)) image.erase(0, kScheme.size());
  const std::size_t slash = image.find('/');
  const bool names_registry = slash != std::string::npos && image.find_first_of(".:") < slash;
  if (names_registry && image.find('#') == std::string::npos && image.find("://") == std::string::npos)
    image[slash] = '#';
  return image;
}

}  // namespace

bool has_pyxis(const Environment& environment) {
  const auto srun = find_executable("srun", environment);
  if (!srun) return false;
  const auto help = capture_output({*srun, {"srun", "--help"}, environment}, 10 * kSecond);
  return help && help->find("--container-image") != std::string::npos;
}

bool is_apptainers_image(const std::string& image) {
  if (is_image_path(image))
    return image.ends_with(".sif") || image.ends_with(".simg") || check_directory(image, F_OK) == 0;
  return image.find("://") != std::string::npos && !image.starts_with("docker://") && !image.starts_with("dockerd://");
}

Result<std::vector<std::string>> pyxis_options(const ContainerPlan& plan, const Environment& environment,
                                               const std::vector<std::string>& places) {
  const auto mounts = gather_mounts(plan, environment, places);
  if (!mounts)
    return Error{mounts.error().message, "under Pyxis, mount what only the nodes have with --container-mounts"};
  std::vector<std::string> entries;
  for (const auto& [source, target, is_read_only] : *mounts) {
    // Pyxis splits at the first two, and writes the paths into a shell script.
    if ((source + target).find_first_of(",:$`\"") != std::string::npos) {
      return Error{format("Pyxis cannot mount {} at {}", quote(source), quote(target)),
                   "use a path, or a link, without any of , : $ ` \""};
    }
    entries.push_back(format("{}:{}{}", source, target, is_read_only ? ":ro" : ""));
  }
  std::vector<std::string> options;
  if (!plan.image.empty()) {
    options.push_back("--container-image=" +
                      (is_image_path(plan.image) ? expand_home(plan.image, environment) : enroot_name(plan.image)));
  }
  if (!entries.empty()) options.push_back("--container-mounts=" + join(entries, ","));
  return options;
}

void ask_enroot_for_gpus(Environment& srun_environment) {
  if (access("/dev/kfd", F_OK) == 0) return;  // AMD's need no hook.
  srun_environment.try_emplace("NVIDIA_VISIBLE_DEVICES", "all");
  srun_environment.try_emplace("NVIDIA_DRIVER_CAPABILITIES", "compute,utility,video");
}

}  // namespace dlrun
