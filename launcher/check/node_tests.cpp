#include "check/node_tests.hpp"

#include <unistd.h>

#include <array>

#include "agent/examiner.hpp"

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
  if (order->test == Test::kAllReduce) {
    tell(all_reduce(order->text, [&](const std::string& id) { tell({.text = id, .is_final = false}); }));
    read_order(agent);  // Its peers may still need it.
  }
  _exit(0);  // The drivers' exit handlers can take seconds.
}

}  // namespace dlrun
