#include "outer/outer.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "os/pmix_command.hpp"
#include "os/processes.hpp"
#include "os/spawn.hpp"
#include "services/pmi.hpp"
#include "slurm/allocation.hpp"

namespace dlrun {
namespace {

std::optional<int> read_number(const Environment& environment, std::string_view name) {
  return parse_in_range(lookup(environment, name).value_or(""), 0, INT32_MAX);
}

std::optional<OuterLauncher> from_variables(const Environment& environment, std::string name, std::string run,
                                            std::array<const char*, 4> variables) {
  std::array<int, 4> values{};
  for (std::size_t index = 0; index < values.size(); ++index) {
    const auto value = read_number(environment, variables.at(index));
    if (!value) return std::nullopt;
    values.at(index) = *value;
  }
  return OuterLauncher{std::move(name), {values[0], values[1], values[2], values[3]}, std::move(run)};
}

// sbatch and salloc pass on the variables of a step from which they were called. slurmstepd's title tells whose task
// this really is; in a container it is out of sight, and the variables have to do.
bool is_in_step(const Environment& environment) {
  const auto task = read_number(environment, "SLURM_TASK_PID");
  if (!task) return false;
  const std::string title = read_process_file(parent_of_process(*task), "cmdline");
  if (!title.starts_with("slurmstepd: [")) return true;
  const std::string job = environment.contains("SLURM_HET_SIZE") ? "" : "[" + *lookup(environment, "SLURM_JOB_ID");
  return title.find(format("{}.{}", job, lookup(environment, "SLURM_STEP_ID").value_or(""))) != std::string::npos;
}

std::optional<OuterLauncher> find_srun(const Environment& environment) {
  const auto task = own_step_task(environment);
  const auto step = task ? slurm_hosts(environment, SlurmScope::kStep) : std::optional<HostSet>();
  if (!step || !*step || !is_in_step(environment)) return std::nullopt;
  OuterLauncher srun{"srun", {task->index, task->count, read_number(environment, "SLURM_LOCALID").value_or(0)}};
  srun.run = format("{}.{}", *lookup(environment, "SLURM_JOB_ID"), *lookup(environment, "SLURM_STEP_ID"));
  for (const auto& host : (*step)->hosts) {
    srun.hosts.push_back(host.name);
    if (host.name == lookup(environment, "SLURMD_NODENAME")) srun.task.local_count = host.tasks.value_or(1);
  }
  return srun;
}

// dlrun gives its own workers Open MPI's variables, but never this one.
bool is_under_open_mpi(const Environment& environment) { return environment.contains("OMPI_COMM_WORLD_NODE_RANK"); }

}  // namespace

// mpirun starts its daemons with srun, so its variables are the innermost. A worker of dlrun lacks one variable of each
// set, and so is no task of anything.
std::optional<OuterLauncher> find_outer_launcher(const Environment& environment) {
  std::optional<OuterLauncher> outer;
  if (is_under_open_mpi(environment)) {
    outer = from_variables(
        environment, "mpirun", lookup(environment, "PMIX_NAMESPACE").value_or(""),
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"});
  } else {
    outer = from_variables(environment, "mpiexec", "", {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"});
  }
  if (!outer) outer = find_srun(environment);
  return outer && outer->task.count > 1 ? outer : std::nullopt;
}

void undo_default_binding(const Environment& environment) {
  if (!is_under_open_mpi(environment) || environment.contains("OMPI_MCA_hwloc_base_binding_policy") ||
      to_lower(lookup(environment, "OMPI_MCA_rmaps_base_mapping_policy").value_or("")).find("pe=") != std::string::npos)
    return;
  for (pid_t pid = getppid(); pid > 1; pid = parent_of_process(pid)) {
    const std::string name = process_name(pid);
    if (name == "dlrun") return;
    if (!name.starts_with("mpirun") && !name.starts_with("mpiexec") && !name.starts_with("orte") &&
        !name.starts_with("prte"))
      continue;
    std::array<cpu_set_t, 8> granted{};
    if (sched_getaffinity(pid, sizeof granted, granted.data()) == 0)
      sched_setaffinity(0, sizeof granted, granted.data());
    return;
  }
}

namespace {

// In hexadecimal, which any server can hold, this fits the shortest lines that servers take.
constexpr std::size_t kPieceSize = 240;
constexpr int kMostPieces = 16;
constexpr Milliseconds kTimeToLoad = 10 * kSecond;

std::optional<int> number_in(const Environment& environment, std::string_view name) {
  return parse_in_range(lookup(environment, name).value_or(""), 0, INT_MAX);
}

// A process in between may have closed it, and left the variable.
std::optional<int> pmi_socket(const Environment& environment) {
  const auto number = number_in(environment, "PMI_FD");
  struct stat status {};
  if (!number || fstat(*number, &status) != 0 || !S_ISSOCK(status.st_mode)) return std::nullopt;
  return number;
}

// One end of a socket, with one time limit for all that is said over it.
class Conversation {
 public:
  Conversation(Descriptor socket, Milliseconds limit)
      : socket_(std::move(socket)), limit_(limit), deadline_(monotonic_now() + limit) {}

  // If the other end has gone, the next read tells.
  void say(std::string_view bytes) const { send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); }

  // Adds to `buffer`.
  Result<> hear(std::string& buffer) const {
    std::array<char, 4096> piece{};
    for (Milliseconds left = deadline_ - monotonic_now(); left > 0; left = deadline_ - monotonic_now()) {
      pollfd readable{socket_.get(), POLLIN, 0};
      if (poll(&readable, 1, static_cast<int>(std::min(left, kHour))) <= 0) continue;
      const auto count = read_some(socket_.get(), piece.data(), piece.size());
      if (count == 0) return Error{"the connection was closed"};
      buffer.append(piece.data(), count.value_or(0));
      return Done{};
    }
    return Error{format("not all of them arrived within {}", describe_duration(limit_)),
                 "every task must run dlrun; if they are only slow, raise --start-timeout"};
  }

 private:
  Descriptor socket_;
  Milliseconds limit_;
  Milliseconds deadline_;
};

// After the first failure it asks nothing more.
class PmiClient {
 public:
  PmiClient(Descriptor socket, Milliseconds limit) : server_(std::move(socket), limit) {}

  const std::optional<Error>& failure() const { return failure_; }

  // Gives the answer's word of that name.
  std::string ask(const std::string& request, std::string_view name = {}) {
    if (failure_) return {};
    server_.say("cmd=" + request + "\n");
    std::optional<std::string> text;
    while (!(text = take_line(incoming_))) {
      if (const auto heard = server_.hear(incoming_); !heard) {
        failure_ = heard.error();
        return {};
      }
    }
    const auto answer = PmiLine::parse(*text);
    if (answer && ((*answer)["rc"].empty() || (*answer)["rc"] == "0")) return std::string(trim((*answer)[name]));
    failure_ = Error{format("the server refused the request {}", quote(split_words(request).front()))};
    return {};
  }

 private:
  Conversation server_;
  std::string incoming_;
  std::optional<Error> failure_;
};

Result<OuterExchange> with_secret(OuterExchange exchange, const KeyPair& keys, std::string_view sealed) {
  const auto secret = keys.unseal(sealed);
  if (!secret) return Error{"the secret did not arrive whole"};
  exchange.secret = *secret;
  return exchange;
}

Result<OuterExchange> exchange_over_pmi(int socket, OuterExchange own, const KeyPair& keys, Milliseconds limit) {
  PmiClient client(duplicate(socket), limit);
  client.ask("init pmi_version=1 pmi_subversion=1");
  const std::string space = client.ask("get_my_kvsname", "kvsname");
  const auto put = [&](const std::string& key, std::string_view bytes) {
    client.ask(format("put kvsname={} key=dlrun-{} value={}", space, key, to_hex(bytes)));
  };
  const auto get = [&](const std::string& key) {
    const std::string value = client.ask(format("get kvsname={} key=dlrun-{}", space, key), "value");
    return from_hex(value.substr(0, value.find(' '))).value_or("");  // Hydra 4.2 puts "found=TRUE" after it.
  };
  put(format("key-{}", own.rank), as_string(keys.public_key()));
  client.ask("barrier_in");
  if (own.rank == 0) {
    for (int rank = 0; rank < own.size && !client.failure(); ++rank)
      put(format("secret-{}", rank), KeyPair::seal(own.secret, as_secret(get(format("key-{}", rank)))));
    int pieces = 0;
    for (std::size_t start = 0; start < own.offer.size(); start += kPieceSize)
      put(std::to_string(pieces++), own.offer.substr(start, kPieceSize));
    put("pieces", std::to_string(pieces));
  }
  client.ask("barrier_in");
  if (own.rank != 0) {
    const int pieces = parse_in_range(get("pieces"), 0, kMostPieces).value_or(0);
    for (int piece = 0; piece < pieces; ++piece) own.offer += get(std::to_string(piece));
  }
  const std::string sealed = get(format("secret-{}", own.rank));
  client.ask("finalize");
  // The socket then stays open: Hydra kills a task that closes it, before the task can say what went wrong.
  if (client.failure()) return *client.failure();
  close(socket);
  return with_secret(std::move(own), keys, sealed);
}

Result<Fields> hear_pmix(const Conversation& client, std::string_view kind, std::size_t size) {
  std::string incoming;
  while (true) {
    if (const auto heard = client.hear(incoming); !heard) return heard.error();
    const auto frame = take_fields(incoming);
    if (frame && !*frame) continue;
    const Fields fields = frame ? **frame : Fields();
    if (fields.size() == 2 && fields[0] == "failed") return Error{fields[1]};
    if (fields.size() == size && fields[0] == kind) return fields;
    return Error{"dlrun-pmix gave an answer that this dlrun cannot read"};
  }
}

// program/client.hpp describes the frames. Task 0's answer is the sealed secrets, by rank, and then its offer.
Result<OuterExchange> talk_to_pmix(const Conversation& client, const OuterExchange& own, const KeyPair& keys) {
  client.say(encode_fields({as_string(keys.public_key())}));
  if (own.rank == 0) {
    const auto gathered = hear_pmix(client, "gathered", 2);
    if (!gathered) return gathered.error();
    Fields answer = decode_fields((*gathered)[1]).value_or(Fields());
    for (auto& field : answer) field = KeyPair::seal(own.secret, as_secret(field));
    answer.push_back(own.offer);
    client.say(encode_fields({encode_fields(answer)}));
  }
  const auto done = hear_pmix(client, "done", 2);
  if (!done) return done.error();
  const Fields answer = decode_fields((*done)[1]).value_or(Fields());
  const int size = static_cast<int>(answer.size()) - 1;
  if (own.rank >= size) return Error{"the first task's answer did not arrive whole"};
  return with_secret({own.rank, size, answer.back()}, keys, answer[own.rank]);
}

Result<OuterExchange> exchange_over_pmix(const Environment& environment, const OuterExchange& own, const KeyPair& keys,
                                         Milliseconds limit) {
  auto [near, far] = make_socket_pair();
  const Descriptor errors = duplicate(STDERR_FILENO);
  const Child child = spawn(pmix_command("client", environment), {far.get(), far.get(), errors.get()});
  far.close();
  auto answer = talk_to_pmix(Conversation(std::move(near), limit), own, keys);
  kill(child.pid, SIGKILL);  // It answers once it has finalised.
  waitpid(child.pid, nullptr, 0);
  return answer;
}

}  // namespace

bool has_outer_exchange(const Environment& environment) {
  if (pmi_socket(environment)) return true;
  return lookup(environment, "PMIX_NAMESPACE") && number_in(environment, "PMIX_RANK") &&
         capture_output(pmix_command("--version", environment), kTimeToLoad);
}

Result<OuterExchange> exchange_with_outer(const Environment& environment,
                                          const std::function<std::string()>& make_offer, Milliseconds limit) {
  const auto socket = pmi_socket(environment);
  const auto rank = number_in(environment, socket ? "PMI_RANK" : "PMIX_RANK");
  const auto size = number_in(environment, "PMI_SIZE");
  if (!rank || (socket && size.value_or(0) <= *rank)) {
    return Error{socket ? "PMI_FD is set, but PMI_RANK and PMI_SIZE do not give a rank" : "PMIX_RANK is not a rank"};
  }
  const OuterExchange own{*rank, size.value_or(0), *rank == 0 ? make_offer() : "", make_secret()};
  const KeyPair keys;
  auto result =
      socket ? exchange_over_pmi(*socket, own, keys, limit) : exchange_over_pmix(environment, own, keys, limit);
  if (result) return result;
  return Error{format("task {} cannot meet the other tasks through the outer launcher's {}: {}", *rank,
                      socket ? "PMI" : "PMIx", result.error().message),
               socket && result.error().hint.empty()
                   ? "PMI serves one program in each task; start each dlrun with its own srun or mpiexec"
                   : result.error().hint};
}

}  // namespace dlrun
