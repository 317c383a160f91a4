#include "features/preload/fork_server.hpp"

#include <sys/mman.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "os/processes.hpp"
#include "os/sockets.hpp"

namespace dlrun {

Child make_rank(ForkedWorker worker, const RankStart& rank, std::size_t head, const Imports& imports, Streams streams) {
  // A file, since the variables may be more than a socket takes at once.
  const Descriptor description(must(memfd_create("dlrun-rank", MFD_CLOEXEC), "make a file in memory"));
  const std::string memory_node = rank.cpus.empty() || rank.memory_node < 0 ? "" : std::to_string(rank.memory_node);
  std::vector<std::string> reads;
  for (const auto& [package, names] : imports.reads)
    reads.push_back(package + " " + join({names.begin(), names.end()}, " "));
  const Fields fields{variable_list(rank), argument_list(rank, head), cpu_list(rank),   memory_node,
                      as_list(reads),      imports.output[0],         imports.output[1]};
  must(write_all(description.get(), encode_fields(fields)) == 0 ? 0 : -1, "write to a file in memory");
  // If the fork has died, its exit tells.
  errno = send_descriptors(worker.socket.get(), {description.get(), streams.input, streams.output, streams.error});
  must(errno == 0 || errno == EPIPE || errno == ECONNRESET ? 0 : -1, "hand a rank its streams");
  return {worker.pid, {}};
}

namespace {

constexpr std::size_t kMostOutput = std::size_t{1} << 20U;

// Not caches, nor the file with which Python's tempfile tries a folder.
bool is_worth_guarding(const std::string& path, const Command& command) {
  if (path.find("/__pycache__") != std::string::npos || path.find("/.cache") != std::string::npos) return false;
  const std::string folder = parent_of(path);
  return folder == command.directory || folder != lookup(command.environment, "TMPDIR").value_or("/tmp");
}

}  // namespace

Command hooked(const PreloadSetup& setup, const RankStart& basis, const std::string& address) {
  Command command = basis.command;
  // No memory node, since a rank keeps a policy that it finds.
  command.affinity = {basis.cpus, -1};
  Environment& variables = command.environment;
  const auto python_path = variables.find("PYTHONPATH");
  const auto preloaded = variables.find("LD_PRELOAD");
  variables["PYTHONPATH"] = python_path == variables.end() || python_path->second.empty()
                                ? setup.folder
                                : format("{}:{}", setup.folder, python_path->second);
  variables["LD_PRELOAD"] =
      preloaded == variables.end() ? setup.library : format("{}:{}", preloaded->second, setup.library);
  variables["DLRUN_PRELOAD"] = format("{}:{}", getpid(), address);
  return command;
}

RankStart without_program(const PreloadSetup& setup, RankStart rank) {
  rank.command.arguments = setup.python.interpreter;
  rank.command.path = rank.command.arguments.front();
  rank.command.arguments.insert(rank.command.arguments.end(), {"-c", ""});
  return rank;
}

ForkServer::ForkServer(const PreloadSetup& setup, Task task, const std::string& address, std::function<void()> on_news)
    : task_(std::move(task)), head_(setup.python.head), on_news_(std::move(on_news)) {
  std::array<Pipe, 2> pipes{make_pipe(), make_pipe()};
  const Descriptor null = open_null();
  pid_ =
      spawn(hooked(setup, task_.basis, address), {null.get(), pipes[0].write_end.get(), pipes[1].write_end.get()}).pid;
  for (std::size_t stream = 0; stream < pipes.size(); ++stream) {
    streams_[stream] = Watch(std::move(pipes[stream].read_end), [this, stream] { read_output(stream); });
    streams_[stream].want({.read = true});
  }
}

ForkServer::~ForkServer() {
  if (has_exited()) return;
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
}

void ForkServer::on_called(Descriptor socket) {
  socket_.emplace(std::move(socket), [this] {
    receive();
    const auto on_news = on_news_;
    on_news();
  });
  if (task_.modules.empty()) return;
  std::vector<std::string> modules;
  std::vector<std::string> events;
  for (const auto& event : task_.modules) {
    modules.push_back(event.module);
    if (!event.text.empty()) events.push_back(event.text);
  }
  socket_->send(
      encode_fields({as_list(modules), as_list(events), as_list({task_.forbidden.begin(), task_.forbidden.end()}),
                     variable_list(task_.basis), argument_list(task_.basis, head_), cpu_list(task_.basis)}));
}

void ForkServer::on_exit(int wait_status) {
  pid_ = 0;
  if (socket_) receive();
  read_output(1);
  const auto lines = split(trim(imports_.output[1]), '\n');
  give_up(format("ends the process, which {}{}", describe_wait_status(wait_status),
                 lines.back().empty() ? "" : format(" ({})", quote(lines.back()))));
}

void ForkServer::give_up(std::string reason) {
  if (!unfitness_) unfitness_ = {module_, std::move(reason)};
}

void ForkServer::receive() {
  while (socket_->receive()) {
    for (auto frame = take_fields(socket_->incoming()); frame && *frame; frame = take_fields(socket_->incoming()))
      on_frame(**frame);
  }
}

void ForkServer::on_frame(const Fields& fields) {
  if (fields.size() == 2 && fields[0] == "importing") module_ = modules_.emplace_back(fields[1]);
  auto* of_package = module_.empty() ? nullptr : &imports_.reads[module_.substr(0, module_.find('.'))];
  if (fields.size() == 3 && fields[0] == "read") {
    reads_.try_emplace(fields[1], Read{module_, fields[2]});
    if (of_package != nullptr && fields[1] != "PATH") of_package->insert(fields[1]);
  }
  if (fields.size() == 2 && fields[0] == "wrote" && is_worth_guarding(fields[1], task_.basis.command))
    give_up(format("changes {}, and the write guard must see each rank do that", quote(fields[1])));
  if (fields.size() == 2 && fields[0] == "unfit") give_up(printable(fields[1]));
  if (fields != Fields{"ready"}) return;
  read_output(0);
  read_output(1);
  module_.clear();
  is_ready_ = true;
}

void ForkServer::read_output(std::size_t stream) {
  std::array<char, 16384> buffer{};
  while (streams_[stream]) {
    const auto count = read_some(streams_[stream].descriptor(), buffer.data(), buffer.size());
    if (!count) return;
    if (count == 0) streams_[stream] = {};
    if (!is_ready_) imports_.output[stream].append(buffer.data(), *count);
    if (imports_.output[stream].size() <= kMostOutput) continue;
    give_up("prints more than 1 MiB");
    streams_[stream] = {};
  }
}

std::optional<Unfitness> ForkServer::unfitness(std::set<std::string> personal) const {
  personal.insert(task_.forbidden.begin(), task_.forbidden.end());
  for (const auto& trait : personal) {
    if (is_read_unseen(trait)) return Unfitness{"", describe_read(trait)};
    const auto read = reads_.find(trait);
    if (read == reads_.end()) continue;
    const auto& [module, reader] = read->second;
    const bool is_inside = !reader.empty() && reader != module;
    return Unfitness{module, describe_read(trait) + (is_inside ? format(" (in {})", printable(reader)) : "")};
  }
  return unfitness_;
}

bool ForkServer::is_stale_for(const RankStart& rank) const {
  const auto changed = differences(traits_of(task_.basis, head_), traits_of(rank, head_));
  return std::any_of(changed.begin(), changed.end(),
                     [this](const std::string& trait) { return reads_.contains(trait) || is_read_unseen(trait); });
}

void ForkServer::ask_for_forks(std::size_t count) { socket_->send(encode_fields({std::to_string(count)})); }

}  // namespace dlrun
