#include <unistd.h>

#include "commands/commands.hpp"
#include "head/job_driver.hpp"
#include "os/signals.hpp"
#include "protocol/packing.hpp"

namespace dlrun {

int run_node_head() {
  block_signals();
  raise_descriptor_limit();
  auto inheritance = packing::from_bytes<Inheritance>(read_whole_file(duplicate(STDIN_FILENO)));
  auto launch = inheritance ? unpack_launch(inheritance->replica.launch) : std::nullopt;
  if (!launch) return fail({"only dlrun itself starts a head on a node"});
  dup2(open_null().get(), STDIN_FILENO);
  launch->settings.may_move = false;
  launch->settings.head_host = launch->settings.hosts.at(inheritance->agent).name;

  Head head({*launch, {}, {}, {}, as_secret(inheritance->secret)});
  Watch signals;
  signals = Watch(open_signal_source(), [&] {
    while (const auto signal = read_signal(signals.descriptor())) head.on_own_signal(signal->number);
  });
  signals.want({.read = true});
  JobDriver job(head, nullptr, std::move(inheritance));
  head.run(job);
  _exit(0);  // A thread may be stalled on a disk.
}

}  // namespace dlrun
