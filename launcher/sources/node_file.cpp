#include "sources/node_file.hpp"

#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"
#include "sources/host_collector.hpp"
#include "sources/text_file.hpp"

namespace dlrun {
namespace {

Result<> add_line(std::string_view line, NodeFileFormat layout, const std::string& place, HostCollector& collector) {
  if (layout == NodeFileFormat::kLinePerSlot)
    return collector.add({.name = std::string(line), .origin = place, .tasks = 1});
  const auto words = split_words(line);
  if (words.size() < 2) return Error{format("expected a host and a count, found {}", quote(line))};
  const auto count = parse_slot_count(words[1]);
  if (!count) return count.error();
  return collector.add({.name = std::string(words[0]), .origin = place, .tasks = *count});
}

}  // namespace

Result<HostSet> read_node_file(std::string source, std::string_view variable, const std::string& path,
                               NodeFileFormat layout) {
  const auto text = read_text_file(path, "node file");
  if (!text) return scheduler_error(variable, text.error());

  HostCollector collector(&Host::tasks);
  std::size_t number = 0;
  for (const auto written : split(*text, '\n')) {
    ++number;
    const auto line = trim(written.substr(0, written.find('#')));
    if (line.empty()) continue;
    const std::string place = place_in_file(path, number);
    const auto added = add_line(line, layout, place, collector);
    if (!added) return scheduler_error(variable, located(place, added.error()));
  }
  if (collector.empty()) return scheduler_error(variable, {format("node file {} names no host", quote(path))});
  return std::move(collector).finish(std::move(source));
}

Error scheduler_error(std::string_view variable, Error error) {
  error.hint =
      format("this comes from {}; unset it if its job is over, or name the hosts with --hostfile or -H", variable);
  return error;
}

}  // namespace dlrun
