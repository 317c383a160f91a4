#include "rendezvous/handover.hpp"

#include <climits>

#include "base/text.hpp"
#include "head/secrets.hpp"
#include "protocol/packing.hpp"
#include "record/events.hpp"

namespace dlrun {
namespace {

struct PackedLeaderHandover {
  std::string launch;
  Inheritance inheritance;
  // Of the rendezvous.
  std::vector<std::string> endpoint;
  std::vector<int> ports;
  std::optional<std::string> secret;
  bool by_munge = false;
  bool is_tied = false;
  JoinRequest self;
};

bool is_job_id(const std::string& text) {
  return !text.empty() && text.find_first_not_of("0123456789abcdef-") == std::string::npos;
}

// No line becomes shorter.
std::string with_command(std::string_view journal, const std::vector<std::string>& command) {
  std::string text;
  while (!journal.empty()) {
    const std::string_view line = journal.substr(0, std::min(journal.find('\n'), journal.size() - 1) + 1);
    journal.remove_prefix(line.size());
    auto events = line.find(R"("event":"job")") == std::string::npos ? std::vector<Event>() : read_events(line);
    if (events.empty() || events[0].name != "job") {
      text += line;
      continue;
    }
    events[0].fields["command"] = command;
    std::string changed = as_line(events[0]);
    text += changed.insert(changed.size() - 1, line.size() - std::min(line.size(), changed.size()), ' ');
  }
  return text;
}

}  // namespace

JobSpec shared_part_of(const JobSpec& job) { return {.id = job.id, .output = job.output, .recovery = job.recovery}; }

// %j and %t in the output directory are the leader's to fill in.
JobSpec own_job_within(const JobSpec& leaders, const Launch& own) {
  JobSpec job = own.settings.job;
  if (is_job_id(leaders.id)) job.id = leaders.id;
  job.recovery = leaders.recovery;
  const std::string& stem = own.rendezvous->output_stem;
  const std::string& directory = leaders.output.directory;
  if (!stem.empty() && directory.starts_with(stem) && (directory + "/").find("/../") == std::string::npos)
    job.output.directory = directory;
  return job;
}

std::string without_command(std::string_view journal) { return with_command(journal, {}); }

std::string pack_handover(const Launch& own, const JobTerms& terms, Inheritance inheritance) {
  const RendezvousOptions& rendezvous = *own.rendezvous;
  Launch launch = own;
  JobSettings& settings = launch.settings;
  settings.job = own_job_within(terms.job, own);
  settings.job.output.retention = terms.job.output.retention;
  settings.job.output.checksum = terms.job.output.checksum;
  settings.shape = terms.shape;
  settings.timeouts = terms.timeouts;
  settings.hosts.clear();    // The controller's memory has them.
  settings.interfaces = {};  // Each node applies its own filter.
  settings.nodes = rendezvous.max_nodes;
  settings.nodes_join = settings.nodes_may_come_late = true;
  launch.transport.fan_out = INT_MAX;
  std::string& journal = inheritance.replica.journal;
  journal = with_command(journal, Secrets(settings.job).shown_command(settings.job.program));
  return packing::to_bytes(
      PackedLeaderHandover{pack_launch(launch), std::move(inheritance), rendezvous.endpoint, rendezvous.ports,
                           rendezvous.secret ? std::optional(as_string(*rendezvous.secret)) : std::nullopt,
                           rendezvous.by_munge, rendezvous.is_tied, rendezvous.self});
}

std::optional<LeaderHandover> unpack_handover(std::string_view bytes) {
  auto packed = packing::from_bytes<PackedLeaderHandover>(bytes);
  auto launch = packed ? unpack_launch(packed->launch) : std::nullopt;
  if (!launch) return std::nullopt;
  launch->rendezvous = {.endpoint = std::move(packed->endpoint),
                        .ports = std::move(packed->ports),
                        .secret = packed->secret ? std::optional(as_secret(*packed->secret)) : std::nullopt,
                        .by_munge = packed->by_munge,
                        .self = std::move(packed->self),
                        .is_tied = packed->is_tied};
  return LeaderHandover{std::move(*launch), std::move(packed->inheritance)};
}

}  // namespace dlrun
