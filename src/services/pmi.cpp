#include "services/pmi.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

std::optional<PmiLine> PmiLine::parse(std::string_view text) {
  PmiLine line;
  for (const std::string_view word : split_words(text)) {
    const std::size_t equals = word.find('=');
    const bool is_named = equals != std::string_view::npos;
    if (line.words_.empty() && !is_named) return std::nullopt;
    if (!is_named) continue;
    const std::string_view name = word.substr(0, equals);
    // These come last, and may hold spaces.
    if (name == "value" || name == "message" || name == "error_msg") {
      line.words_.emplace_back(name, text.substr(word.data() - text.data() + equals + 1));
      break;
    }
    line.words_.emplace_back(name, word.substr(equals + 1));
  }
  if (line.words_.empty()) return std::nullopt;
  return line;
}

std::string_view PmiLine::operator[](std::string_view name) const {
  for (const auto& [candidate, value] : words_) {
    if (candidate == name) return value;
  }
  return {};
}

std::optional<std::string> take_line(std::string& buffer) {
  const std::size_t end = buffer.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string line = buffer.substr(0, end);
  buffer.erase(0, end + 1);
  return line;
}

namespace {

// Hydra's sizes, which count a closing null. Older clients have no room for more.
constexpr std::size_t kKeySize = 64;
constexpr std::size_t kValueSize = 1024;

}  // namespace

std::string process_mapping(const std::vector<int>& workers) {
  std::string mapping = "(vector";
  for (auto first = workers.begin(); first != workers.end();) {
    const auto end = std::find_if(first, workers.end(), [&](int count) { return count != *first; });
    mapping += format(",({},{},{})", first - workers.begin(), end - first, *first);
    first = end;
  }
  return mapping + ")";
}

std::vector<std::string> mpich_segments(std::string_view space_name, int node_rank) {
  std::uint32_t hash = 2166136261U;  // FNV-1a.
  for (const char byte : space_name) hash = (hash ^ static_cast<unsigned char>(byte)) * 16777619U;
  return {format("/dev/shm/mpich_shm_{:x}_{}", hash, node_rank), format("/dev/shm/mpich_vci_{:x}_{}", hash, node_rank)};
}

KeySpace::KeySpace(std::string name, const std::vector<int>& workers)
    : name_(std::move(name)), world_size_(std::accumulate(workers.begin(), workers.end(), 0)) {
  // Without it, the ranks compare their host names.
  if (auto mapping = process_mapping(workers); mapping.size() < kValueSize)
    values_["PMI_process_mapping"] = std::move(mapping);
}

std::optional<std::string> KeySpace::answer(const PmiLine& request) {
  const std::string& command = request.command();
  if (command == "put") return put(request["key"], request["value"]);
  if (command == "get") return get(request["key"]);
  if (command == "init") {
    return format("cmd=response_to_init pmi_version=1 pmi_subversion=1 rc={}\n",
                  request["pmi_version"] == "1" ? 0 : -1);
  }
  if (command == "get_maxes")
    return format("cmd=maxes kvsname_max=256 keylen_max={} vallen_max={} rc=0\n", kKeySize, kValueSize);
  if (command == "get_appnum") return "cmd=appnum appnum=0 rc=0\n";
  if (command == "get_my_kvsname") return format("cmd=my_kvsname kvsname={} rc=0\n", name_);
  if (command == "get_universe_size") return format("cmd=universe_size size={} rc=0\n", world_size_);
  if (command == "publish_name" || command == "unpublish_name" || command == "lookup_name")
    return format("cmd={}_result info=no rc=1 msg=dlrun_has_no_name_service\n", split(command, '_').front());
  return std::nullopt;
}

std::string KeySpace::take_news() { return std::exchange(news_, {}); }

void KeySpace::learn(std::string_view news) {
  for (const std::string_view entry : split(news, '\n')) {
    const std::size_t space = entry.find(' ');
    if (space != std::string_view::npos) values_[std::string(entry.substr(0, space))] = entry.substr(space + 1);
  }
}

std::string KeySpace::put(std::string_view key, std::string_view value) {
  if (key.empty() || key.size() > kKeySize || value.size() > kValueSize)
    return "cmd=put_result rc=-1 msg=invalid_key_or_value\n";
  values_[std::string(key)] = value;
  news_ += format("{} {}\n", key, value);
  return "cmd=put_result rc=0 msg=success\n";
}

std::string KeySpace::get(std::string_view key) const {
  const auto found = values_.find(key);
  if (found == values_.end()) return "cmd=get_result rc=-1 msg=key_not_found value=unknown\n";
  return format("cmd=get_result rc=0 msg=success value={}\n", found->second);
}

}  // namespace dlrun
