// Which addresses the workers' libraries would use, and the variables that keep them to those that work.
//
// Gloo, TensorPipe and NCCL take names of interfaces, and use the first address that getifaddrs lists under a name. In
// all these functions, `addresses` is that list.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/environment.hpp"
#include "plan/network.hpp"

namespace dlrun {

inline constexpr const char* kGlooInterfaces = "GLOO_SOCKET_IFNAME";
inline constexpr const char* kTensorPipeInterface = "TP_SOCKET_IFNAME";
inline constexpr const char* kNcclInterfaces = "NCCL_SOCKET_IFNAME";

// What Gloo or TensorPipe would use for that variable's value. Empty if one of its names has no address.
std::vector<Interface> addresses_named(std::string_view names, const std::vector<Interface>& addresses);

// What NCCL would use under these settings.
std::vector<Interface> nccl_choice(const Environment& settings, const std::vector<Interface>& addresses);

// An interface whose first address works: `preferred` if it can be.
std::optional<std::string> nameable_interface(const std::string& preferred, const Reachability& reachability,
                                              const std::vector<Interface>& addresses);

// Empty where NCCL's own choice works, or `settings` choose for it. Otherwise they leave it as much of that choice as
// works. Absent if no setting leads to an address that does.
std::optional<Environment> nccl_defaults(const Environment& settings, const Reachability& reachability,
                                         const std::vector<Interface>& addresses);

// Adds the NAME=VALUE lines of an nccl.conf to `settings`, where those lack the name.
void add_nccl_file(std::string_view text, Environment& settings);

}  // namespace dlrun
