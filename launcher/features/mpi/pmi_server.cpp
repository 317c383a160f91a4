#include "features/mpi/pmi_server.hpp"

#include <unistd.h>

#include <charconv>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"
#include "features/mpi/callers.hpp"
#include "features/mpi/settings.hpp"
#include "variables/nesting.hpp"

namespace dlrun {

PmiServer::PmiServer(const NodeContext& context, InitTracker& init_tracker)
    : context_(context),
      init_tracker_(init_tracker),
      keys_(world_name(context), context.world.workers),
      fences_(context, "PMI-1", [this](const auto&, const auto& news, bool is_last) { release(news, is_last); }) {
  BoundSocket bound = listen_on_free_port(Reach::kLoopback);
  port_ = bound.port;
  listener_ = Watch(std::move(bound.socket), [this] { accept_clients(); });
  listener_.want({.read = true});
}

void PmiServer::equip(int local_rank, Environment& variables) const {
  const std::string rank = std::to_string(context_.node.first_rank + local_rank);
  variables["PMI_PORT"] = format("127.0.0.1:{}", port_);
  variables["PMI_ID"] = rank;
  variables["PMI_RANK"] = rank;
  variables["PMI_SIZE"] = std::to_string(context_.world.size);
  // A recent MPICH speaks PMIx too, and refuses to choose.
  set_default(variables, "MPIR_CVAR_PMI_VERSION", "1");
}

void PmiServer::on_exit() {
  for (auto next = clients_.begin(); next != clients_.end();) read(next++);
  if (++exits_ < context_.node.workers || !was_used_) return;
  for (const auto& path : mpich_segments(world_name(context_), context_.node.node_rank)) unlink(path.c_str());
}

void PmiServer::accept_clients() {
  while (Descriptor socket = accept_connection(listener_.descriptor())) {
    const CallerVerdict verdict = judge_caller(socket.get());
    if (!verdict.remark.empty()) context_.report(Remark{verdict.remark});
    if (!verdict.is_admitted) continue;
    const auto client = clients_.emplace(clients_.end());
    client->socket.emplace(std::move(socket), [this, client] { read(client); });
  }
}

// A client waits for each answer, so one that lets them pile up is broken.
void PmiServer::read(Position client) {
  BufferedSocket& socket = *client->socket;
  socket.receive();
  bool goes_on = true;
  while (goes_on) {
    const auto line = take_line(socket.incoming());
    if (!line) break;
    const auto request = PmiLine::parse(*line);
    goes_on =
        request && !socket.is_backed_up() && (client->local_rank ? serve(*client, *request) : greet(*client, *request));
  }
  if (!goes_on || socket.has_ended() || socket.incoming().size() > kMaxPmiLine) clients_.erase(client);
}

bool PmiServer::greet(Client& client, const PmiLine& request) {
  const NodePlan& node = context_.node;
  const auto rank = parse_in_range(request["pmiid"], node.first_rank, node.first_rank + node.workers - 1);
  if (request.command() != "initack" || !rank) {
    context_.report(Remark{"a process called dlrun's PMI server without the PMI_ID of a rank on its node"});
    return false;
  }
  was_used_ = true;
  client.local_rank = *rank - node.first_rank;
  init_tracker_.on_init(*client.local_rank, "PMI-1");
  client.socket->send(
      format("cmd=initack\ncmd=set size={}\ncmd=set rank={}\ncmd=set debug=0\n", context_.world.size, *rank));
  return true;
}

bool PmiServer::serve(Client& client, const PmiLine& request) {
  const std::string& command = request.command();
  const int rank = context_.node.first_rank + *client.local_rank;
  if (const auto answer = keys_.answer(request)) {
    client.socket->send(*answer);
    return true;
  }
  if (command == "barrier_in") {
    if (std::exchange(client.at_barrier, true)) return false;
    if (++arrivals_ == context_.node.workers) fences_.arrive("", "", keys_.take_news());
    return true;
  }
  if (command == "finalize") {
    init_tracker_.on_finalize(*client.local_rank);
    client.socket->send("cmd=finalize_ack rc=0\n");
  } else if (command == "abort") {
    const std::string_view text = request["exitcode"];
    int code = 1;
    std::from_chars(text.data(), text.data() + text.size(), code);
    context_.report(Aborted{rank, code, ""});
    client.socket->send("cmd=\n");  // MPICH 4.0 waits for this before it exits.
  } else {
    context_.report(Refused{Error{format("rank {} on {} made the PMI request {}, which dlrun does not serve", rank,
                                         context_.node.host, quote(command)),
                                  command == "spawn" ? "MPI_Comm_spawn needs the MPI library's own mpiexec" : "", 1}});
  }
  return false;
}

void PmiServer::release(const std::string& news, bool is_last) {
  keys_.learn(news);
  if (!is_last) return;
  arrivals_ = 0;
  for (Client& client : clients_) {
    if (std::exchange(client.at_barrier, false)) client.socket->send("cmd=barrier_out\n");
  }
}

}  // namespace dlrun
