#include "check/node_tests.hpp"

#include <unistd.h>

#include <array>
#include <cstdlib>

#include "agent/examiner.hpp"
#include "agent/library_network.hpp"

namespace dlrun {
namespace {

std::optional<Examine> read_order(const Descriptor& agent) {
  std::string received;
  std::array<char, 16384> buffer{};
  while (const std::size_t count = read_some(agent.get(), buffer.data(), buffer.size()).value_or(0)) {
    received.append(buffer.data(), count);
    const auto message = take_from_examination(received);
    if (const auto* order = message ? std::get_if<Examine>(&*message) : nullptr) return *order;
  }
  return std::nullopt;
}

// NCCL_CONF_FILE may be relative. Without the directory, the test of the program has failed already.
void become_like_worker(const JobSpec& job, const NodePlan& node) {
  [[maybe_unused]] const int status = chdir(job.directory.c_str());
  const Command worker{.environment = current_environment(), .directory = job.directory};
  for (const auto& [name, value] : choose_library_network(node, worker, job.simulated).defaults)
    setenv(name.c_str(), value.c_str(), 0);
}

}  // namespace

int run_examination() {
  const Descriptor agent = duplicate(STDIN_FILENO);
  dup2(open_null().get(), STDIN_FILENO);
  const auto order = read_order(agent);
  if (!order || !order->job) return kExitOwnFailure;
  const auto tell = [&](Examined answer) {
    answer.test = order->test;
    write_all(agent.get(), encode_for_examination(std::move(answer)));
  };
  const JobSpec& job = *order->job;
  if (order->test == Test::kFiles) tell(examine_files(job));
  if (order->test == Test::kDevices) tell(examine_devices(job));
  if (order->test == Test::kMark) tell(leave_mark(job, order->text));
  if (order->test == Test::kFindMark) tell(find_mark(job, order->text));
  if (order->test == Test::kNetwork && order->node) tell(examine_network(job, *order->node));
  if (order->test == Test::kAllReduce && order->node) {
    become_like_worker(job, *order->node);
    tell(all_reduce(order->text, [&](const std::string& id) { tell({.text = id, .is_final = false}); }));
    read_order(agent);  // Its peers may still need it.
  }
  _exit(0);  // The drivers' exit handlers can take seconds.
}

}  // namespace dlrun
