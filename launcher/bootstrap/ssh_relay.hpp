#pragma once

// An ssh relay runs the ssh clients for one branch of the tree, on the branch's first node, so that the launcher logs
// in to only a few hosts of a large job. It has a login of its own beside that node's agent: it outlives an agent that
// is lost, and its clients are not among what the agent clears away after its ranks.
//
//   launcher:  LogIn                            Stop, for one login     Dismiss
//   ssh relay:          LoginSaid ...  LoginEnded
//
// It judges nothing. The launcher repeats a login that fails here, and so the user hears only of those that fail there.

namespace dlrun {

// Greets the launcher as an agent does, and ends with its last client or its link. Returns the exit status.
int run_ssh_relay();

}  // namespace dlrun
