// What the command line decides, and every command starts from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "controller/actions.hpp"
#include "net/secret.hpp"
#include "plan/tree.hpp"
#include "protocol/terminal.hpp"
#include "variables/ranks.hpp"

namespace dlrun {

enum class Via { kLocal, kSsh, kSrun, kJoin };

std::string name_of(Via via);

struct TransportOptions {
  Via via = Via::kLocal;
  bool allocate = false;  // srun must ask Slurm for the nodes.
  std::vector<std::string> ssh_command = {"ssh"};
  std::vector<std::string> slurm_arguments;
  std::optional<std::string> remote_dlrun;
  int fan_out = kDefaultFanOut;
};

// How each host is reached: `via`, except that dlrun never uses ssh to reach its own machine.
std::vector<Via> choose_ways(const std::vector<Host>& hosts, Via via);
bool is_one_machine(const std::vector<Via>& ways);

struct OutputStyle {
  bool label = false;
  bool timestamp = false;
  Verbosity verbosity = Verbosity::kNormal;
  bool tag = false;  // mpirun's label.
};

// Begins each line with "dlrun: ".
std::string as_own_lines(std::string_view text);
std::string as_own_lines(const Error& error);
std::string as_own_lines(Verbosity verbosity, std::string_view text);  // What even -q shows is a warning.

// How a dlrun that something else has started on every node finds the others. One of them is the leader, whose head
// runs the job. The rest are its followers.
struct RendezvousOptions {
  enum class Role {
    kLeader,
    kFollower,
    kLeaderIfLocal,  // Whoever is on `endpoint` and gets the port.
  };

  Role role = Role::kFollower;
  bool by_exchange = false;  // The outer head carries the address, the port and the secret.

  std::vector<std::string> endpoint;  // The leader's names or addresses.
  std::vector<int> ports;             // The leader takes the first that is free.
  std::optional<Secret> secret;
  bool by_munge = false;  // The other end must prove with MUNGE that it is this user's.

  JoinRequest self;
  std::string outer;  // The name of the outer head, if its tasks are the whole job.
  int min_nodes = 0;  // Otherwise these two say when all have come.
  int max_nodes = 0;
  // Under srun, a job that needs fewer nodes than the step has may begin without some tasks. Otherwise both are 0.
  int fewest_of_step = 0;
  int wanted_of_step = 0;
  bool is_tied = false;  // An id or a head says that the nodes are one job, whatever their command lines.
  Recovery recovery;
  std::optional<std::string> writer_host;
  std::string output_stem;  // What comes before the first % of --output-dir, if it has one.

  Milliseconds timeout = 0;
  Milliseconds last_call = 0;
  bool stays_open = false;  // Nodes may come later. Otherwise the port passes to PyTorch's store.
  // It stays open, but the workers have its port during an attempt. Between the two, nobody listens for this long.
  std::optional<Milliseconds> port_handover;
  bool is_rejoining = false;  // This follower was part of the job, and has lost the leader.
};

// The callee's id in the handshake with a leader.
inline constexpr std::uint64_t kRendezvousId = 0;

struct Detaching {
  bool at_start = false;
  std::optional<Error> obstacle;  // Why this job can never be detached.
};

// A job that is fully decided, but for what only its nodes can tell. --dry-run prints it; a launch runs it.
struct Launch {
  std::string source;
  std::optional<std::int64_t> end_time;
  JobSettings settings;
  TransportOptions transport;
  std::vector<Via> ways;  // How each host is reached.
  OutputStyle style;
  std::optional<std::string> report_path;
  Detaching detaching;
  std::optional<RendezvousOptions> rendezvous;  // If the nodes join. The hosts are then known only once they have met.
};

// For a head in another process. `rendezvous` is left out.
std::string pack_launch(const Launch& launch);
std::optional<Launch> unpack_launch(std::string_view bytes);

// The plan as far as it can be known without starting the job.
struct Preview {
  Plan plan;
  std::vector<std::optional<Hardware>> hardware;  // By node rank; absent for a node that would have to be asked.
  std::vector<std::string> notes;
};

}  // namespace dlrun
