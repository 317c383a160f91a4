#pragma once

#include "features/mpi/program/parent.hpp"

namespace dlrun {

// Serves one MPI program on the listening socket that is stdin, and exits once all the node's ranks have finalised.
//
//   from the agent   "serve", name, node, hosts, workers, folder     first
//                    "piece" or "release", key, shares
//   to the agent     "init" or "finalize", rank                      before the rank is answered
//                    "abort", rank, code, message                    likewise
//                    "fence", key, nodes, share
//                    "remark" or "failed", text
//   both ways        "ask", node, request, rank                      direct modex; `node` is the other one
//                    "answer", node, request, status, data
void run_server(Parent& parent);

}  // namespace dlrun
