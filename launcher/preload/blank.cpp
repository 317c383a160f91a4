#include "preload/blank.hpp"

#include <sys/mman.h>
#include <sys/socket.h>

#include <cstring>

#include "base/fields.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

using Descriptors = std::array<int, 4>;

// If the blank has died, its exit tells.
void send_descriptors(const Descriptor& socket, const Descriptors& descriptors) {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptors)> control{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof descriptors);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), descriptors.data(), sizeof descriptors);
  const bool is_sent = sendmsg(socket.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
  must(is_sent || errno == EPIPE || errno == ECONNRESET ? 0 : -1, "hand a rank its streams");
}

}  // namespace

Child make_rank(Blank blank, const RankStart& rank, std::size_t head, const Imports& imports, Streams streams) {
  // A file, since the variables may be more than a socket takes at once.
  const Descriptor description(must(memfd_create("dlrun-rank", MFD_CLOEXEC), "make a file in memory"));
  const std::string memory_node = rank.cpus.empty() || rank.memory_node < 0 ? "" : std::to_string(rank.memory_node);
  std::vector<std::string> reads;
  for (const auto& [package, names] : imports.reads)
    reads.push_back(package + " " + join({names.begin(), names.end()}, " "));
  const Fields fields{variable_list(rank), argument_list(rank, head), cpu_list(rank),   memory_node,
                      as_list(reads),      imports.output[0],         imports.output[1]};
  must(write_all(description.get(), encode_fields(fields)) == 0 ? 0 : -1, "write to a file in memory");
  send_descriptors(blank.socket, {description.get(), streams.input, streams.output, streams.error});
  return {blank.pid, {}};
}

}  // namespace dlrun
