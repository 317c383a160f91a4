#include "features/mpi/pmix_server.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <set>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"
#include "features/mpi/settings.hpp"
#include "os/pmix_command.hpp"
#include "os/processes.hpp"
#include "os/sockets.hpp"
#include "variables/nesting.hpp"
#include "workers/workers.hpp"

namespace dlrun {
namespace {

constexpr const char* kInstallHint =
    "Open MPI needs libpmix on every node: install OpenPMIx 4.2 or later, or add its folder to LD_LIBRARY_PATH. A "
    "dlrun that was built without it lacks dlrun-pmix. With DLRUN_MPI=none, each rank is a world of its own";

// PMIx knows a node by its name, and two nodes of a job may share a machine.
std::vector<std::string> distinct_names(std::vector<std::string> hosts) {
  std::set<std::string> seen;
  for (std::size_t node = 0; node < hosts.size(); ++node) {
    while (!seen.insert(hosts[node]).second) hosts[node] = format("node{}-{}", node, hosts[node]);
  }
  return hosts;
}

// Both ends must agree on these. The other stores need files that only a running server can name.
void add_wire_settings(Environment& variables) {
  variables["PMIX_GDS_MODULE"] = "hash";
  variables["PMIX_SECURITY_MODE"] = "native";
  variables["PMIX_BFROP_BUFFER_TYPE"] = "PMIX_BFROP_BUFFER_NON_DESC";
}

std::string last_words(const Descriptor& file) {
  std::string text(1000, '\0');
  const off_t start = std::max<off_t>(lseek(file.get(), 0, SEEK_END) - std::ssize(text), 0);
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), start), 0));
  std::string lines;
  for (const std::string_view line : split(trim(text), '\n')) lines += line.empty() ? "" : "\n  " + printable(line);
  return lines;
}

}  // namespace

PmixServer::PmixServer(const NodeContext& context, InitTracker& init_tracker)
    : context_(context),
      init_tracker_(init_tracker),
      fences_(context, "PMIx",
              [this](const auto& key, const auto& shares, bool is_last) {
                tell({is_last ? "release" : "piece", key, shares});
              }),
      host_(distinct_names(context.world.hosts)[context.node.node_rank]) {
  BoundSocket bound = listen_on_free_port(Reach::kLoopback);
  port_ = bound.port;
  listener_ = Watch(std::move(bound.socket), [this] { start_program(); });
  listener_.want({.read = true});
}

void PmixServer::equip(int local_rank, Environment& variables) const {
  variables["PMIX_NAMESPACE"] = world_name(context_);
  variables["PMIX_RANK"] = std::to_string(context_.node.first_rank + local_rank);
  variables["PMIX_HOSTNAME"] = host_;
  for (const char* version : {"21", "3", "4", "41"}) {
    variables[format("PMIX_SERVER_URI{}", version)] =
        format("dlrun.{};tcp4://127.0.0.1:{}", context_.node.node_rank, port_);
  }
  add_wire_settings(variables);
  // The other personalities of Open MPI 4 know only mpirun and srun, and would make each rank a world of its own.
  set_default(variables, "OMPI_MCA_schizo", "ompi");
}

void PmixServer::on_peer_message(const PeerMessage& message) {
  const Fields& fields = message.fields;
  if (fields.size() < 4 || (fields[0] != "ask" && fields[0] != "answer")) return fences_.on_peer_message(message);
  const int generation = parse_in_range(fields[1], 0, INT_MAX).value_or(0);
  if (generation > generation_) return early_.push_back(message);
  if (generation < generation_) return;
  Fields passed = fields;
  passed[1] = std::to_string(message.from);
  tell(passed);
}

void PmixServer::catch_up() {
  while (program_ && program_->receive()) {
    while (true) {
      auto frame = take_fields(program_->incoming());
      if (!frame) return fail("sent more than dlrun can carry: " + frame.error().message, "");
      if (!*frame) break;
      obey(std::move(**frame));
    }
  }
}

void PmixServer::start_program() {
  listener_.want({});
  Command command = pmix_command("server", context_.command.environment);
  if (const int problem = check_file(command.path, X_OK); problem != 0)
    return fail(format("cannot start: {}: {}", quote(command.path), error_text(problem)), kInstallHint);
  auto [near, far] = make_socket_pair();
  errors_ = Descriptor(must(memfd_create("dlrun-pmix", MFD_CLOEXEC), "make a file in memory"));
  context_.workers.start_helper(command, {listener_.descriptor(), far.get(), errors_.get()},
                                [this](int wait_status) { on_program_exit(wait_status); });
  program_.emplace(std::move(near), [this] { catch_up(); });
  ++generation_;

  std::vector<std::string> workers;
  for (const int count : context_.world.workers) workers.push_back(std::to_string(count));
  tell({"serve", world_name(context_), std::to_string(context_.node.node_rank),
        join(distinct_names(context_.world.hosts), ","), join(workers, ","), context_.scratch});
  for (const PeerMessage& message : std::exchange(early_, {})) on_peer_message(message);
}

void PmixServer::on_program_exit(int wait_status) {
  catch_up();
  if (!program_) return;
  if (wait_status != 0) {
    const bool never_ran = WIFEXITED(wait_status) && WEXITSTATUS(wait_status) >= kExitCannotRun;
    return fail(describe_wait_status(wait_status) + last_words(errors_), never_ran ? kInstallHint : "");
  }
  program_.reset();
  listener_.want({.read = true});
}

void PmixServer::obey(Fields fields) {
  const auto is = [&](std::string_view verb, std::size_t size) { return fields.size() == size && fields[0] == verb; };
  const auto rank = [&] { return std::stoi(fields[1]); };
  if (is("init", 2)) {
    init_tracker_.on_init(rank() - context_.node.first_rank, "PMIx");
  } else if (is("finalize", 2)) {
    init_tracker_.on_finalize(rank() - context_.node.first_rank);
  } else if (is("abort", 4)) {
    context_.report(Aborted{rank(), std::stoi(fields[2]), std::move(fields[3])});
  } else if (is("fence", 4)) {
    fences_.arrive(std::move(fields[1]), std::move(fields[2]), std::move(fields[3]));
  } else if (is("ask", 4) || is("answer", 5)) {
    const int node = std::stoi(std::exchange(fields[1], std::to_string(generation_)));
    context_.send_to_peer("mpi", node, std::move(fields));
  } else if (is("remark", 2)) {
    context_.report(Remark{std::move(fields[1])});
  } else if (is("failed", 2)) {
    context_.report(Refused{
        Error{format("the PMIx server on {} failed: {}{}", context_.node.host, fields[1], last_words(errors_))}});
  }
}

void PmixServer::tell(const Fields& fields) {
  if (program_) program_->send(encode_fields(fields));
}

void PmixServer::fail(const std::string& problem, std::string hint) {
  context_.report(Refused{Error{format("the PMIx server on {} {}", context_.node.host, problem), std::move(hint)}});
  program_.reset();
}

}  // namespace dlrun
