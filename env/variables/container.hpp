// Whose variables the workers get in a container: the image's, then the user's, then the node's.
#pragma once

#include <string>
#include <string_view>

#include "base/environment.hpp"

namespace dlrun {

// Where Apptainer's container has dlrun's own files.
inline constexpr std::string_view kOwnFolderInContainer = "/.dlrun";

// Holds the fingerprint of the variables that Apptainer was given, so that the others are known to be the image's.
inline constexpr const char* kHostVariables = "DLRUN_HOST_VARIABLES";

std::string fingerprint_variables(const Environment& variables);

// Whether it leads to the host's programs, libraries or Python packages.
bool locates_host_software(std::string_view name);

// Takes the host's software out of the variables that an agent has in a container, and out of the user's. Of the
// user's, it also takes out those that the image sets.
void prefer_image(Environment& own, Environment& users, const std::string& image);

}  // namespace dlrun
