#include "head/handover.hpp"

#include <unistd.h>

#include "os/sockets.hpp"
#include "protocol/packing.hpp"

namespace dlrun {
namespace {

// A job whose nodes join has no head step.
template <typename Whole, typename Use>
void with_plain_fields(Whole& handover, Use use) {
  [[maybe_unused]] auto& [source, end_time, settings, transport, ways, style, report_path, meeting] = handover.launch;
  use(source, end_time, settings, transport, ways, style, report_path, handover.environment, handover.batch_shell);
}

}  // namespace

int send_handover(int socket, const Handover& handover) {
  const Descriptor file = make_memory_file();
  std::vector<int> descriptors{file.get(), STDOUT_FILENO, STDERR_FILENO};
  std::vector<pid_t> pids;
  for (const auto& [child, stdio, errors] : handover.bootstraps) {
    pids.push_back(child.pid);
    descriptors.insert(descriptors.end(), {child.failure.get(), stdio.get(), errors.get()});
  }
  if (handover.input) descriptors.push_back(handover.input.get());

  std::string bytes;
  with_plain_fields(handover, [&](const auto&... fields) { (packing::pack(bytes, fields), ...); });
  packing::pack(bytes, pids);
  const int problem = write_all(file.get(), bytes);
  return problem != 0 ? problem : send_descriptors(socket, descriptors);
}

std::optional<Handover> receive_handover(int socket) {
  std::vector<Descriptor> descriptors = receive_descriptors(socket);
  if (descriptors.empty()) return std::nullopt;
  auto next = descriptors.begin();
  const auto take = [&] { return next == descriptors.end() ? Descriptor() : std::move(*next++); };

  const std::string bytes = read_whole_file(take());
  packing::Reader reader(bytes);
  Handover handover;
  std::vector<pid_t> pids;
  with_plain_fields(handover, [&](auto&... fields) { (packing::unpack(reader, fields), ...); });
  packing::unpack(reader, pids);
  if (!reader.has_read_all()) return std::nullopt;

  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(take().get(), stream);
  for (const pid_t pid : pids) handover.bootstraps.push_back({{pid, take()}, take(), take()});
  handover.input = take();
  return handover;
}

}  // namespace dlrun
