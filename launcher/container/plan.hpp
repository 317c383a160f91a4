// What a node must know of a job to start its container, and what is mounted in it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// The statuses with which a node's dlrun tells why it has no container. Its stderr has the details.
inline constexpr int kExitNoRuntime = 120;
inline constexpr int kExitNoImage = 121;
inline constexpr int kExitNoMount = 122;
inline constexpr int kExitRuntimeFailed = 123;

// Holds an encoded ContainerPlan, for a dlrun that is to start its agent in a container.
inline constexpr const char* kContainerVariable = "DLRUN_CONTAINER_PLAN";

struct ContainerPlan {
  std::string image;
  std::vector<Mount> mounts;                 // The user's.
  std::string directory;                     // The working directory, if it is to be mounted.
  std::vector<std::string> output_folders;   // A node makes those that it lacks.
  std::vector<std::string> beside_snapshot;  // The folder of --sync and where its links lead, if a node has them.
  Environment variables;                     // The user's settings for the runtime, and the places of the user's files.
  std::string copy;                          // Of --sync, on the launching host. A mount may lie in it.
  std::string chosen_copies;                 // The nodes' folder of copies, if -x has moved it.
  std::vector<std::string> runtime_folders;  // Where that host has Apptainer, and the PATH of -x.
};

// It blocks.
ContainerPlan plan_container(const JobSpec& job);

// One line without a space or a newline.
std::string encode_container_plan(const ContainerPlan& plan);
std::optional<ContainerPlan> decode_container_plan(std::string_view text);

// Whether an image is a file or a folder, and not a name in a registry.
inline bool is_image_path(std::string_view image) { return image.starts_with('/') || image.starts_with("~/"); }

// A path that begins with ~/ is in the home of `environment`.
std::string expand_home(const std::string& path, const Environment& environment);

// All that the container is to see of this host, outer folders first: the plan's mounts and folders, what the links in
// the working directory lead to, and the folders that the variables in `places` name. It makes the output folders,
// and those that are mounted from the copy.
Result<std::vector<Mount>> gather_mounts(const ContainerPlan& plan, const Environment& environment,
                                         const std::vector<std::string>& places);

}  // namespace dlrun
