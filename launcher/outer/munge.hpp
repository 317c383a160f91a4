// MUNGE is the service with which Slurm tells who is calling. A credential names the user who had it made, on any node
// of the cluster. These calls wait for the node's own daemon.
#pragma once

#include <string>

#include "base/result.hpp"
#include "net/channel.hpp"

namespace dlrun {

// Whether its library loads and its daemon answers. In a container they seldom do.
bool has_munge();

// It is good for one end of the connection that has this session, and only this user can decode it. Empty on failure.
std::string make_credential(Channel::Role role, const Secret& session);

// Succeeds if this user has made it for that end of that connection.
Result<> check_credential(const std::string& credential, Channel::Role role, const Secret& session);

}  // namespace dlrun
