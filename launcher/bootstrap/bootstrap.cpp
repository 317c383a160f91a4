#include "bootstrap/bootstrap.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <map>

#include "base/text.hpp"
#include "bootstrap/container.hpp"
#include "bootstrap/remote_command.hpp"
#include "bootstrap/staging.hpp"
#include "container/pyxis.hpp"
#include "os/interfaces.hpp"
#include "slurm/srun_command.hpp"
#include "variables/forwarding.hpp"

namespace dlrun {
namespace {

bool asks_for_gpus(const Command& srun, const std::vector<Host>& hosts) {
  const auto names_gpus = [](const std::string& word) {
    return word.starts_with("--gpus") || (word.starts_with("--gres") && word.find("gpu") != std::string::npos);
  };
  return hosts.front().gpu_count > 0 || srun.environment.contains("SLURM_GPUS_PER_SOCKET") ||
         std::ranges::any_of(srun.arguments, names_gpus);
}

// It has only names, since ps shows it. A container's runtime needs the home, and Pyxis is asked for GPUs in variables.
std::string export_option(const JobSpec& job) {
  if (job.user.exports_all) return "ALL";
  std::vector<std::string> names = exported_names(job);
  names.emplace_back("HOME");
  if (job.container.runtime == ContainerRuntime::kPyxis)
    names.insert(names.end(), {"NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES"});
  return join(names, ",");
}

// One step for each component of the job, as Slurm requires.
Result<std::vector<Bootstrap>> plan_steps(const JobSettings& settings, const TransportOptions& options,
                                          const std::string& job_name, const Environment& environment) {
  const auto& hosts = settings.hosts;
  const Shape& shape = settings.shape;
  const std::string container = container_of(settings.job);
  std::map<int, std::vector<int>> components;
  for (int agent = 0; agent < std::ssize(hosts); ++agent) components[hosts[agent].component].push_back(agent);

  std::vector<Bootstrap> bootstraps;
  for (auto& [component, agents] : components) {
    Bootstrap bootstrap{Via::kSrun, std::move(agents), {.link_on_stdio = false}, {}, options.allocate};
    bootstrap.container = container;
    SrunRequest request{.allocate = options.allocate,
                        .gpus_per_node = shape.gpus_per_node,
                        .workers_per_node = shape.per_node(),
                        .job_name = job_name,
                        .user_arguments = options.slurm_arguments,
                        .agent_command = agent_command(options.remote_dlrun, bootstrap.mode, !container.empty())};
    request.export_list = export_option(settings.job);
    for (const int agent : bootstrap.agents) request.hosts.push_back(hosts[agent]);
    if (!shape.per_node() && shape.workers) {
      request.workers_per_node = (*shape.workers - 1) / static_cast<int>(hosts.size()) + 1;
    }
    auto command = srun_command(request, environment);
    if (!command) return command.error();
    if (settings.job.container.runtime == ContainerRuntime::kPyxis && asks_for_gpus(*command, request.hosts))
      ask_enroot_for_gpus(command->environment);
    bootstrap.command = std::move(*command);
    bootstraps.push_back(std::move(bootstrap));
  }
  return bootstraps;
}

// Two hosts stand for all, as asking ssh about each would cost a third of a login.
SshdSharing sshd_sharing_of(const std::vector<Host>& hosts, const std::vector<Via>& ways,
                            const TransportOptions& options, const Environment& environment) {
  std::vector<const Host*> remote;
  for (std::size_t index = 0; index < hosts.size(); ++index) {
    if (ways[index] == Via::kSsh) remote.push_back(&hosts[index]);
  }
  if (std::ssize(remote) <= kMostLoginsAtOneSshd) return SshdSharing::kOwn;
  return find_sshd_sharing(options.ssh_command, *remote[remote.size() / 2], *remote.back(), environment);
}

// Absent if the branch needs no ssh relay.
std::optional<LogIn> plan_relay(Branch branch, const JobSettings& settings, const std::vector<Via>& ways,
                                const TransportOptions& options, const std::string& container) {
  if (ways[branch.first] != Via::kSsh || branch.end - branch.first == 1) return std::nullopt;
  std::array<char, PATH_MAX> directory{};
  if (getcwd(directory.data(), directory.size()) == nullptr) return std::nullopt;
  const AgentMode mode{.link_on_stdio = false, .endures = settings.timeouts.rejoin > 0};
  LogIn request{options.ssh_command,
                directory.data(),
                agent_command(options.remote_dlrun, mode, !container.empty()),
                {},
                settings.timeouts,
                container.empty() ? "" : container + "\n"};
  const OwnNames own_names;
  for (int agent = branch.first + 1; agent < branch.end; ++agent) {
    // A port of localhost, such as a tunnel's, would be something else on another node.
    const Host& host = settings.hosts[agent];
    if (ways[agent] == Via::kSsh && !own_names.includes(host.name))
      request.logins.push_back({agent, host.name, host.user, host.port});
  }
  if (request.logins.empty()) return std::nullopt;
  return request;
}

}  // namespace

bool Bootstrap::uses_pyxis() const {
  return via == Via::kSrun &&
         std::ranges::any_of(command.arguments, [](const auto& word) { return word.starts_with("--container-"); });
}

std::string container_of(const JobSpec& job) {
  const bool needs_apptainer = !job.container.image.empty() && job.container.runtime == ContainerRuntime::kApptainer;
  return needs_apptainer ? encode_container_plan(plan_container(job)) : "";
}

Result<std::vector<Bootstrap>> plan_bootstraps(const JobSettings& settings, const std::vector<Via>& ways,
                                               const TransportOptions& options, const std::string& job_name,
                                               const Environment& environment) {
  const auto& hosts = settings.hosts;
  if (options.via == Via::kSrun) return plan_steps(settings, options, job_name, environment);

  const std::string container = container_of(settings.job);
  const bool one_machine = is_one_machine(ways);
  const SshdSharing sharing = sshd_sharing_of(hosts, ways, options, environment);
  std::vector<Bootstrap> bootstraps;
  for (const auto& branch : first_branches({0, static_cast<int>(hosts.size())}, settings.nodes, options.fan_out)) {
    auto request =
        sharing == SshdSharing::kOneSshd ? std::nullopt : plan_relay(branch, settings, ways, options, container);
    for (int agent = branch.first; agent < branch.end; ++agent) {
      AgentMode mode{.link_on_stdio = agent == branch.first, .forked = ways[agent] == Via::kLocal};
      mode.inside_ssh = mode.link_on_stdio && !mode.forked && is_openssh(options.ssh_command);
      if (one_machine) mode.listen = mode.link_on_stdio ? std::nullopt : std::optional(Reach::kLoopback);
      mode.endures = request && !mode.link_on_stdio && !mode.forked && settings.timeouts.rejoin > 0;
      bootstraps.push_back({.via = ways[agent], .agents = {agent}, .mode = mode, .container = container});
    }
    if (request)
      bootstraps.push_back({.via = Via::kSsh,
                            .agents = {branch.first},
                            .mode = {.ssh_relay = true},
                            .relay_request = std::move(request)});
  }
  for (auto& bootstrap : bootstraps) {
    bootstrap.exports_all = settings.job.user.exports_all;
    if (bootstrap.mode.forked) continue;
    const Host& host = hosts[bootstrap.agents[0]];
    auto command =
        ssh_command(options.ssh_command, host,
                    agent_command(options.remote_dlrun, bootstrap.mode, !bootstrap.container.empty()), environment);
    if (!command) return command.error();
    bootstrap.command = std::move(*command);
    bootstrap.login_check = login_check(options.ssh_command, host);
    bootstrap.shares_sshd = sharing != SshdSharing::kOwn;
  }
  return bootstraps;
}

namespace {

constexpr std::size_t kLongestLine = 65536;
constexpr std::size_t kRecentErrors = 6;
constexpr std::size_t kShownLength = 300;

Child fork_node(const Bootstrap& bootstrap, Streams streams) {
  const pid_t pid = must(fork(), "start a process");
  if (pid != 0) return {pid, {}};
  dup2(streams.input, STDIN_FILENO);
  dup2(streams.output, STDOUT_FILENO);
  dup2(streams.error, STDERR_FILENO);
  close_all_but_standard();
  if (!bootstrap.exports_all) change_own_environment(as_at_login);
  _exit(bootstrap.container.empty() ? run_node(bootstrap.mode)
                                    : run_node_in_container(bootstrap.mode, bootstrap.container));
}

}  // namespace

StartedBootstrap start_bootstrap(const Bootstrap& bootstrap) {
  auto [ours, theirs] = make_socket_pair();
  Pipe errors = make_pipe();
  const Streams streams{theirs.get(), theirs.get(), errors.write_end.get()};
  Command command = bootstrap.command;
  if (bootstrap.via == Via::kSsh) command.environment = current_environment();
  return {bootstrap.mode.forked ? fork_node(bootstrap, streams) : spawn(command, streams), std::move(ours),
          std::move(errors.read_end)};
}

BootstrapProcess::BootstrapProcess(StartedBootstrap started, Handlers handlers) : child_(std::move(started.child)) {
  const auto on_stdio_ready = [this] {
    flush();
    stdio_.read();
  };
  stdio_ = {Watch(std::move(started.stdio), on_stdio_ready), {}, std::move(handlers.on_output_line)};
  errors_ = {Watch(std::move(started.errors), [this] { errors_.read(); }), {}, std::move(handlers.on_error_line)};
  stdio_.watch.want({.read = true});
  errors_.watch.want({.read = true});
}

void BootstrapProcess::write(std::string bytes) {
  unsent_.push_back(std::make_shared<const std::string>(std::move(bytes)));
  flush();
}

void BootstrapProcess::send_copy() {
  if (std::exchange(was_asked_for_copy_, true)) return;
  background_.run(pack_staged_files, [this](const StagedFiles& staged_files) {
    write(unpack_line(*staged_files, "exec 3<&0"));
    unsent_.emplace_back(staged_files, &staged_files->files);
    flush();
  });
}

// After an error the bytes are dropped: the bootstrap's exit tells why.
void BootstrapProcess::flush() {
  while (!unsent_.empty()) {
    const auto rest = std::string_view(*unsent_.front()).substr(sent_of_first_);
    const ssize_t count = rest.empty() ? 0 : ::write(stdio_.watch.descriptor(), rest.data(), rest.size());
    if (count < 0 && errno == EAGAIN) break;
    if (count >= 0 && count < std::ssize(rest)) {
      sent_of_first_ += static_cast<std::size_t>(count);
    } else {
      unsent_.pop_front();
      sent_of_first_ = 0;
    }
  }
  stdio_.watch.want({.read = true, .write = !unsent_.empty()});
}

void BootstrapProcess::close_stdio() {
  stdio_.watch = {};
  flush();
}

Descriptor BootstrapProcess::take_stdio() {
  Descriptor stdio = stdio_.watch ? duplicate(stdio_.watch.descriptor()) : Descriptor();
  close_stdio();
  return stdio;
}

void BootstrapProcess::dismiss_agent() {
  write("\n");
  close_stdio();
}

void BootstrapProcess::drain() {
  constexpr int kMostReads = 64;  // Something that the bootstrap left behind may write for ever.
  for (Reader* reader : {&stdio_, &errors_}) {
    for (int reads = 0; reads < kMostReads && reader->read();) ++reads;
  }
}

bool BootstrapProcess::Reader::read() {
  std::array<char, 4096> buffer{};
  const auto count = watch ? read_some(watch.descriptor(), buffer.data(), buffer.size()) : std::nullopt;
  if (!count) return false;
  if (*count == 0) watch = {};
  const std::string text = partial + (*count == 0 ? "\n" : std::string(buffer.data(), *count));
  auto lines = split(text, '\n');
  partial = lines.back().substr(0, kLongestLine);
  lines.pop_back();
  for (const auto line : lines) {
    if (!trim(line).empty()) on_line(trim(line));
  }
  return *count > 0;
}

void LastLines::add(std::string_view line) {
  if (lines_.size() == kRecentErrors) lines_.erase(lines_.begin());
  lines_.push_back(printable(line.substr(0, kShownLength)));
}

std::string LastLines::text() const {
  std::string text;
  for (const auto& line : lines_) text += "\n  " + line;
  return text;
}

}  // namespace dlrun
