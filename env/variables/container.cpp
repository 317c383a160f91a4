#include "variables/container.hpp"

#include <algorithm>
#include <functional>

#include "base/format.hpp"
#include "base/text.hpp"
#include "variables/forwarding.hpp"

namespace dlrun {
namespace {

constexpr const char* kSystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

std::string fingerprint(const std::string& name, const std::string& value) {
  return format("{:016x}-", std::hash<std::string>()(name + "=" + value));
}

// PYTHONPATH=src is the user's code, and stays.
std::vector<std::string> entries_of_code(const std::string& python_path) {
  std::vector<std::string> entries;
  for (const std::string_view entry : split(python_path, ':')) {
    const auto has = [&](std::string_view part) { return entry.find(part) != std::string_view::npos; };
    if (!entry.empty() && !has("site-packages") && !has("dist-packages") && !has("/lib/python") &&
        !has("/lib64/python"))
      entries.emplace_back(entry);
  }
  return entries;
}

std::string folder_name_of(std::string image) {
  image.erase(0, image.starts_with('/')                  ? image.rfind('/') + 1
                 : image.find("//") == std::string::npos ? 0
                                                         : image.find("//") + 2);
  std::ranges::replace_if(
      image, [](char letter) { return letter == '/' || letter == ':' || letter == '#'; }, '_');
  return image;
}

void append_entry(Environment& variables, const char* name, const std::string& entry) {
  variables[name] += (variables[name].empty() ? "" : ":") + entry;
}

}  // namespace

std::string fingerprint_variables(const Environment& variables) {
  std::string text;
  for (const auto& [name, value] : variables) text += fingerprint(name, value);
  return text;
}

bool locates_host_software(std::string_view name) {
  return matches(name, {"PATH",
                        "LD_*",
                        "LIBRARY_PATH",
                        "CPATH",
                        "C_INCLUDE_PATH",
                        "CPLUS_INCLUDE_PATH",
                        "PKG_CONFIG_PATH",
                        "CMAKE_PREFIX_PATH",
                        "CC",
                        "CXX",
                        "PYTHONPATH",
                        "PYTHONHOME",
                        "VIRTUAL_ENV*",
                        "CONDA_*",
                        "_CONDA_*",
                        "MAMBA_*",
                        "PYENV_*",
                        "CUDA_HOME",
                        "CUDA_PATH",
                        "CUDA_ROOT",
                        "OPAL_PREFIX",
                        "PMIX_INSTALL_PREFIX",
                        "BASH_ENV",
                        "ENV",
                        "BASH_FUNC_*",
                        "LMOD_*",
                        "__LMOD_*",
                        "MODULEPATH*",
                        "MODULES*",
                        "__MODULES_*",
                        "LOADEDMODULES",
                        "_LMFILES_",
                        "_ModuleTable*"});
}

void prefer_image(Environment& own, Environment& users, const std::string& image) {
  // Pyxis lays the image's variables over the user's, which srun has brought.
  const std::string from_host = lookup(own, kHostVariables).value_or("");
  own.erase(kHostVariables);
  std::erase_if(own, [&](const auto& variable) {
    return from_host.empty() && locates_host_software(variable.first) &&
           lookup(users, variable.first) == variable.second;
  });
  std::vector<std::string> python_path = entries_of_code(lookup(users, "PYTHONPATH").value_or(""));
  std::erase_if(users, [&](const auto& variable) {
    const auto found = own.find(variable.first);
    const bool is_images =
        found != own.end() && from_host.find(fingerprint(found->first, found->second)) == std::string::npos;
    return is_images || locates_host_software(variable.first);
  });

  if (const auto images = lookup(own, "PYTHONPATH")) python_path.push_back(*images);
  if (!python_path.empty()) own["PYTHONPATH"] = join(python_path, ":");
  own.try_emplace("PATH", kSystemPath);
  if (!from_host.empty()) {
    append_entry(own, "PATH", format("{}/bin", kOwnFolderInContainer));
    append_entry(own, "LD_LIBRARY_PATH", format("{}/lib", kOwnFolderInContainer));
  }
  // What pip has put into ~/.local for the host's Python would come before the image's packages.
  if (const auto home = lookup(own, "HOME"))
    own.try_emplace("PYTHONUSERBASE", format("{}/.local/share/dlrun/images/{}", *home, folder_name_of(image)));
}

}  // namespace dlrun
