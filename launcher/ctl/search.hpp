#pragma once

// Finding the user's jobs, on this host, in Slurm's queue, and over ssh.

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "ctl/connection.hpp"

namespace dlrun::ctl {

struct Answer {
  std::string job;
  Fields fields;   // As in protocol.hpp; never empty.
  pid_t head = 0;  // Or the agent that has passed the call on. Known only on its own host.
};

struct LocalCall {
  std::string job;
  std::string address;
  Descriptor socket;
};

// Calls the job with this id, or each job if `job` is empty: its head if that is on this host, or else an agent.
std::vector<LocalCall> call_jobs_here(const std::string& job);

// Asks the job with this id, or each job if `job` is empty. Another user's socket is told nothing and counts for none.
std::vector<Answer> ask_here(const std::string& job, const Fields& request);

// Reaches the heads on a Slurm job's nodes, by running this program there as a step of that job. Slurm checks the
// user, so no port, secret or shared folder is needed.

// dlrun-ctl --relay JOB REQUEST... does ask_here, and prints as_relayed.
inline constexpr std::string_view kRelayFlag = "--relay";

struct Route {
  std::string slurm_job;  // Its number, or 120+1 for a component of a heterogeneous job.
  std::string host;       // Empty for all its nodes.
  int nodes = 1;
};

struct Relayed {
  std::vector<std::pair<std::string, Answer>> answers;  // Each with Slurm's name for its node.
  std::string problem;
};

// One result for each route.
std::vector<Relayed> ask_through_slurm(const std::vector<Route>& routes, const std::string& job, const Fields& request);

std::string as_relayed(const std::vector<Answer>& answers);

// A session on one of a job's nodes.
struct Login {
  std::string host;
  std::shared_ptr<Connection> connection;
};

struct FoundJob {
  Answer description;
  std::string slurm_job;       // As squeue shows it; empty if there is none.
  std::optional<Route> route;  // On this host, both are absent.
  std::optional<Login> login;
};

struct Findings {
  std::vector<FoundJob> jobs;
  std::vector<std::string> gaps;   // Where there may be more, and why that is not known.
  std::vector<std::string> notes;  // Slurm jobs that have none to offer, and why.
};

// `name` is dlrun's id for a job, or Slurm's, or empty for all.
Findings find_jobs(const std::string& name, bool here_only);

std::shared_ptr<Connection> connect_to(const FoundJob& job);

}  // namespace dlrun::ctl
