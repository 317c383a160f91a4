#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "base/environment.hpp"

namespace dlrun {

// The names in a directory, without "." and "..". Empty when it cannot be read.
std::vector<std::string> list_directory(const std::string& path);

// `path` if it is absolute, else `path` under `base`.
std::string resolve_path(std::string_view base, std::string_view path);

// Without ".", ".." and needless slashes. It looks at no file.
std::string normal_path(const std::string& path);

// Whether `path` is `folder` or lies in it. The empty folder is the top.
bool is_within(std::string_view path, std::string_view folder);

std::string parent_of(std::string_view path);
std::string name_of(std::string_view path);

// Absolute, and free of links. Absent if there is no such file.
std::optional<std::string> real_path(const std::string& path);

// 0 if `path` is a regular file that this user may access in `mode` (R_OK, X_OK), else an errno value.
int check_file(const std::string& path, int mode);

// The same for a directory.
int check_directory(const std::string& path, int mode);

// Like mkdir -p. Returns 0 or an errno value.
int make_directories(const std::string& path);

// The entries of PATH, or of the system's default.
std::vector<std::string> search_path(const Environment& environment);

// The executable that a shell would run for `name`.
std::optional<std::string> find_executable(std::string_view name, const Environment& environment);

// Where dlrun keeps what it must remember for this user. Empty for a user without a home.
std::string state_folder(const Environment& environment);

// The absolute path of the running program.
std::string own_executable();

std::string own_host_name();

// Like rm -rf, but it also opens up read-only folders. It follows no link and enters no other mount. What is gone
// already, or goes meanwhile, is fine. Returns 0 or the first errno value.
int remove_tree(const std::string& path);

}  // namespace dlrun
