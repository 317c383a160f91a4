#include "bootstrap/bootstrap_process.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/text.hpp"
#include "bootstrap/staging.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kLongestLine = 65536;
constexpr std::size_t kRecentErrors = 6;
constexpr std::size_t kShownLength = 300;

Child fork_node(AgentMode mode, Streams streams) {
  const pid_t pid = must(fork(), "start a process");
  if (pid != 0) return {pid, {}};
  dup2(streams.input, STDIN_FILENO);
  dup2(streams.output, STDOUT_FILENO);
  dup2(streams.error, STDERR_FILENO);
  close_all_but_standard();
  _exit(run_node(mode));
}

}  // namespace

StartedBootstrap start_bootstrap(const Bootstrap& bootstrap) {
  auto [ours, theirs] = make_socket_pair();
  Pipe errors = make_pipe();
  const Streams streams{theirs.get(), theirs.get(), errors.write_end.get()};
  Command command = bootstrap.command;
  if (bootstrap.via == Via::kSsh) command.environment = current_environment();
  return {bootstrap.mode.forked ? fork_node(bootstrap.mode, streams) : spawn(command, streams), std::move(ours),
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
  if (copy_request_) return;
  copy_request_ = std::make_shared<bool>();
  pack_staged_files([this, request = std::weak_ptr(copy_request_)](const StagedFiles& staged_files) {
    if (request.expired()) return;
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
