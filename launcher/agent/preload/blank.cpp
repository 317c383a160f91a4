#include "agent/preload/blank.hpp"

#include <sys/mman.h>

#include <cerrno>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "os/sockets.hpp"

namespace dlrun {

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
  // If the blank has died, its exit tells.
  errno = send_descriptors(blank.socket.get(), {description.get(), streams.input, streams.output, streams.error});
  must(errno == 0 || errno == EPIPE || errno == ECONNRESET ? 0 : -1, "hand a rank its streams");
  return {blank.pid, {}};
}

}  // namespace dlrun
