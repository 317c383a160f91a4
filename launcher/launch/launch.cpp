#include "launch/launch.hpp"

#include <algorithm>
#include <array>

#include "os/interfaces.hpp"
#include "os/own_lines.hpp"
#include "protocol/packing.hpp"

namespace dlrun {
namespace {

template <typename Whole, typename Use>
void with_packed_fields(Whole& launch, Use use) {
  [[maybe_unused]] auto& [source, end_time, settings, transport, ways, style, report_path, detaching, rendezvous] =
      launch;
  use(source, end_time, settings, transport, ways, style, report_path, detaching);
}

}  // namespace

std::string pack_launch(const Launch& launch) {
  std::string bytes;
  with_packed_fields(launch, [&](const auto&... fields) { (packing::pack(bytes, fields), ...); });
  return bytes;
}

std::optional<Launch> unpack_launch(std::string_view bytes) {
  Launch launch;
  packing::Reader reader(bytes);
  with_packed_fields(launch, [&](auto&... fields) { (packing::unpack(reader, fields), ...); });
  return reader.has_read_all() ? std::optional(std::move(launch)) : std::nullopt;
}

std::string name_of(Via via) { return std::array{"local", "ssh", "srun", "join"}.at(static_cast<std::size_t>(via)); }

std::vector<Via> choose_ways(const std::vector<Host>& hosts, Via via) {
  std::vector<Via> ways(hosts.size(), via);
  if (via != Via::kSsh) return ways;
  const OwnNames own_names;
  for (std::size_t index = 0; index < hosts.size(); ++index) {
    // Another login or port may well lead into a container on this machine.
    const Host& host = hosts[index];
    if (host.user.empty() && !host.port && own_names.includes(host.name)) ways[index] = Via::kLocal;
  }
  return ways;
}

bool is_one_machine(const std::vector<Via>& ways) {
  return std::all_of(ways.begin(), ways.end(), [](Via way) { return way == Via::kLocal; });
}

std::string as_own_lines(std::string_view text) { return lines_of("dlrun", text); }

std::string as_own_lines(const Error& error) { return lines_of("dlrun", error); }

std::string as_own_lines(Verbosity verbosity, std::string_view text) {
  return lines_of("dlrun", text, verbosity == Verbosity::kQuiet ? Tone::kWarning : Tone::kPlain);
}

}  // namespace dlrun
