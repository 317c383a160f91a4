#include "agent/node_head.hpp"

#include <array>

#include "base/text.hpp"
#include "os/spawn.hpp"

namespace dlrun {

NodeHead::NodeHead(const std::string& inheritance, WatchdogLink& watchdog, std::function<void(Error)> on_exit)
    : on_exit_(std::move(on_exit)) {
  const Descriptor input = make_memory_file();
  write_all(input.get(), inheritance);
  const Descriptor null = open_null();
  Pipe errors = make_pipe();
  // Not by its path, at which an upgrade may have put another release.
  const Command command{.path = "/proc/self/exe",
                        .arguments = {"dlrun", std::string(kNodeHeadFlag)},
                        .environment = current_environment(),
                        .is_sibling = true};
  watchdog.have_watchdog_await(spawn(command, {input.get(), null.get(), errors.write_end.get()}).pid);
  errors_ = Watch(std::move(errors.read_end), [this] { read(); });
  errors_.want({.read = true});
}

void NodeHead::read() {
  std::array<char, 1024> buffer{};
  const auto count = read_some(errors_.descriptor(), buffer.data(), buffer.size());
  if (said_.size() < buffer.size()) said_.append(buffer.data(), count.value_or(0));
  if (count != 0) return;
  errors_ = {};
  on_exit_({said_.empty() ? "the new head has exited" : printable(trim(said_))});
}

}  // namespace dlrun
