#include "features/mpi/program/server.hpp"

#include <unistd.h>

#include <array>
#include <csignal>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>

#include "base/format.hpp"
#include "base/text.hpp"
#include "features/mpi/program/libpmix.hpp"
#include "features/mpi/program/listener.hpp"
#include "features/mpi/program/registration.hpp"
#include "os/background.hpp"
#include "os/spawn.hpp"

namespace dlrun {
namespace {

// For the last ranks to read the answer to their finalisation.
constexpr Milliseconds kTimeToLeave = 2 * kSecond;

// An upcall that waits for other nodes.
struct Pending {
  pmix_modex_cbfunc_t callback;
  void* context;
  std::string data;
};

// The upcalls run on libpmix's thread and carry no context, and the agent's frames are read on the main one.
struct Server {
  const Parent& parent;
  Layout layout;
  std::set<pmix_rank_t> arrived;
  int inside = 0;
  int requests = 0;
  std::mutex mutex;  // For `pending`.
  std::multimap<std::string, Pending> pending;
};

Server* server = nullptr;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

bool is_of_job(const pmix_proc_t& process) { return server->layout.name == process.nspace; }
bool is_rank(const pmix_proc_t& process) {
  return is_of_job(process) && process.rank < static_cast<pmix_rank_t>(server->layout.size());
}

pmix_status_t on_connected(const pmix_proc_t* process, void* /*object*/, pmix_op_cbfunc_t /*done*/, void* /*context*/) {
  server->arrived.insert(process->rank);
  ++server->inside;
  server->parent.send({"init", std::to_string(process->rank)});
  return PMIX_OPERATION_SUCCEEDED;
}

// Whoever calls after this is the script's next program, and waits for the next server.
pmix_status_t on_finalized(const pmix_proc_t* process, void* /*object*/, pmix_op_cbfunc_t /*done*/, void* /*context*/) {
  server->parent.send({"finalize", std::to_string(process->rank)});
  --server->inside;
  if (std::ssize(server->arrived) < server->layout.workers_on(server->layout.node)) return PMIX_OPERATION_SUCCEEDED;
  listener::shut();
  if (server->inside == 0) {
    run_detached([] {
      listener::await_departures(kTimeToLeave);
      _exit(0);
    });
  }
  return PMIX_OPERATION_SUCCEEDED;
}

pmix_status_t on_abort(const pmix_proc_t* process, void* /*object*/, int code, const char* message,
                       pmix_proc_t* /*targets*/, std::size_t /*count*/, pmix_op_cbfunc_t done, void* context) {
  const std::string text = message == nullptr || std::string_view(message) == "N/A" ? "" : message;
  server->parent.send({"abort", std::to_string(process->rank), std::to_string(code), text});
  if (done != nullptr) done(PMIX_SUCCESS, context);
  return PMIX_SUCCESS;
}

void await(const std::string& key, pmix_modex_cbfunc_t callback, void* context) {
  const std::lock_guard lock(server->mutex);
  server->pending.emplace(key, Pending{callback, context, {}});
}

void deliver(const std::string& key, const std::string& data, std::optional<pmix_status_t> status) {
  std::unique_lock lock(server->mutex);
  const auto oldest = server->pending.lower_bound(key);
  if (oldest == server->pending.end() || oldest->first != key) return;
  oldest->second.data += data;
  if (!status) return;
  auto* finished = new Pending(std::move(server->pending.extract(oldest).mapped()));
  lock.unlock();
  finished->callback(
      *status, finished->data.data(), finished->data.size(), finished->context,
      [](void* used) { delete static_cast<Pending*>(used); }, finished);
}

std::string with_commas(const std::set<int>& numbers) {
  std::vector<std::string> words;
  words.reserve(numbers.size());
  for (const int number : numbers) words.push_back(std::to_string(number));
  return join(words, ",");
}

// NOLINTNEXTLINE(readability-non-const-parameter): libpmix's signature.
pmix_status_t on_fence(const pmix_proc_t* processes, std::size_t count, const pmix_info_t* /*attributes*/,
                       std::size_t /*attribute_count*/, char* share, std::size_t size, pmix_modex_cbfunc_t callback,
                       void* context) {
  std::set<int> ranks;
  std::set<int> nodes;
  for (const pmix_proc_t& process : std::span(processes, count)) {
    if (is_of_job(process) && process.rank == PMIX_RANK_WILDCARD) {
      ranks.clear();
      nodes.clear();
      break;
    }
    if (!is_rank(process)) return PMIX_ERR_NOT_FOUND;
    ranks.insert(static_cast<int>(process.rank));
    nodes.insert(server->layout.node_of(static_cast<int>(process.rank)));
  }
  const std::string key = "fence " + with_commas(ranks);
  await(key, callback, context);
  server->parent.send({"fence", key, with_commas(nodes), size == 0 ? std::string() : std::string(share, size)});
  return PMIX_SUCCESS;
}

pmix_status_t on_direct_modex(const pmix_proc_t* process, const pmix_info_t* /*attributes*/, std::size_t /*count*/,
                              pmix_modex_cbfunc_t callback, void* context) {
  if (!is_rank(*process)) return PMIX_ERR_NOT_FOUND;
  const std::string request = std::to_string(++server->requests);
  await(request, callback, context);
  server->parent.send({"ask", std::to_string(server->layout.node_of(static_cast<int>(process->rank))), request,
                       std::to_string(process->rank)});
  return PMIX_SUCCESS;
}

// NOLINTNEXTLINE(readability-non-const-parameter): libpmix's signature.
void answer(pmix_status_t status, char* data, std::size_t size, void* context) {
  const std::unique_ptr<Fields> ask(static_cast<Fields*>(context));
  server->parent.send(
      {"answer", (*ask)[1], (*ask)[2], std::to_string(status), size == 0 ? std::string() : std::string(data, size)});
}

// The library answers once that rank has committed its data.
void look_up(const Fields& ask) {
  pmix_proc_t process{};
  server->layout.name.copy(process.nspace, PMIX_MAX_NSLEN);
  process.rank = std::stoi(ask.at(3));
  auto* context = new Fields(ask);
  const pmix_status_t status = DLRUN_PMIX(PMIx_server_dmodex_request)(&process, answer, context);
  if (status != PMIX_SUCCESS) answer(status, nullptr, 0, context);
}

}  // namespace

void run_server(Parent& parent) {
  // Ranks that were asked to stop still need their server, and Slurm signals every process.
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGPIPE}) std::signal(signal, SIG_IGN);
  raise_descriptor_limit();
  const auto serve = parent.receive();
  if (!serve) return;
  server = new Server{parent, Layout(*serve)};

  // A library that is newer than these headers reads a longer table.
  static struct {
    pmix_server_module_t known;
    std::array<void*, 64> later;
  } upcalls{{.client_connected = on_connected,
             .client_finalized = on_finalized,
             .abort = on_abort,
             .fence_nb = on_fence,
             .direct_modex = on_direct_modex}};
  listener::install(duplicate(STDIN_FILENO), parent);
  start_library(server->layout, upcalls.known, parent);
  if (!listener::is_in_use()) parent.fail(format("{} did not take dlrun's socket", DLRUN_PMIX(PMIx_Get_version)()));
  listener::open();

  while (const auto frame = parent.receive()) {
    const Fields& fields = *frame;
    if (fields.at(0) == "piece") deliver(fields.at(1), fields.at(2), std::nullopt);
    if (fields[0] == "release") deliver(fields.at(1), fields.at(2), PMIX_SUCCESS);
    if (fields[0] == "ask") look_up(fields);
    if (fields[0] == "answer") deliver(fields.at(2), fields.at(4), std::stoi(fields.at(3)));
  }
}

}  // namespace dlrun
