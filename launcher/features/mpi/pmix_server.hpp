#pragma once

// PMIx, for Open MPI. The agent only holds a port and writes the variables that libpmix would. When somebody calls, it
// hands the port to dlrun-pmix, which is the real server (program/server.hpp), and carries that program's messages to
// other nodes. Each MPI program of a script gets a new server, and so finds nothing of the one before:
//
//   "ask", generation, request, rank  ->  the rank's node  ->  "answer", generation, request, status, data

#include <optional>
#include <vector>

#include "features/mpi/fences.hpp"
#include "features/mpi/init_tracker.hpp"
#include "os/buffered_socket.hpp"

namespace dlrun {

class PmixServer {
 public:
  PmixServer(const NodeContext& context, InitTracker& init_tracker);

  void equip(int local_rank, Environment& variables) const;
  void on_peer_message(const PeerMessage& message);

  // Reads all that the program has said.
  void catch_up();

 private:
  void start_program();
  void on_program_exit(int wait_status);
  void obey(Fields fields);
  void tell(const Fields& fields);
  void fail(const std::string& problem, std::string hint);

  const NodeContext& context_;
  InitTracker& init_tracker_;
  Fences fences_;
  std::string host_;
  int port_ = 0;
  Watch listener_;
  std::optional<BufferedSocket> program_;
  Descriptor errors_;  // The program's stderr.
  int generation_ = 0;
  std::vector<PeerMessage> early_;  // For a program that has not started.
};

}  // namespace dlrun
