#include "hosts/hostfile.hpp"

#include <algorithm>
#include <initializer_list>

#include "base/format.hpp"
#include "base/text.hpp"
#include "hosts/host_entry.hpp"
#include "hosts/host_list.hpp"
#include "hosts/text_file.hpp"

namespace dlrun {
namespace {

constexpr const char* kLineHint = "write one host a line, as HOST, HOST:N or HOST slots=N; a comment starts with #";

// Drops comments, and the double quotes that spreadsheets and jq put around words. Leaves single spaces between words
// but none around '=' and ','.
class LineCleaner {
 public:
  std::string clean(std::string_view line, std::size_t number) {
    std::string cleaned;
    bool gap = false;
    while (!line.empty()) {
      if (const auto ignored = ignored_length(line, number)) {
        line.remove_prefix(ignored);
        gap = true;
        continue;
      }
      if (gap && !cleaned.empty() && !joins(cleaned.back()) && !joins(line[0])) cleaned += ' ';
      gap = false;
      cleaned += line[0];
      line.remove_prefix(1);
    }
    return cleaned;
  }

  // The line of a "/*" that has yet to be closed.
  std::optional<std::size_t> open_comment() const { return open_comment_; }

 private:
  static bool joins(char character) { return character == '=' || character == ','; }

  std::size_t ignored_length(std::string_view rest, std::size_t number) {
    if (open_comment_) {
      const auto end = rest.find("*/");
      if (end == std::string_view::npos) return rest.size();
      open_comment_.reset();
      return end + 2;
    }
    if (rest.starts_with("/*")) {
      open_comment_ = number;
      return 2;
    }
    if (rest.starts_with('"')) return 1;
    return rest.starts_with('#') || rest.starts_with("//") ? rest.size() : blank_length(rest);
  }

  std::optional<std::size_t> open_comment_;
};

bool is_one_of(std::string_view key, std::initializer_list<std::string_view> keys) {
  return std::find(keys.begin(), keys.end(), key) != keys.end();
}

Error refuse_key(std::string_view key, std::string_view as_written) {
  const std::string shown = quote(format("{}=", as_written));
  const std::string unsupported = format("{} is not supported", shown);
  if (key == "ifhn") return {unsupported, "remove it, and choose the network with --iface"};
  if (is_one_of(key, {"binding", "boards", "sockets", "cores", "sockets_per_board", "cores_per_socket"})) {
    return {unsupported, "remove it; dlrun finds each node's layout itself"};
  }
  return {format("unknown key {}", shown), "the keys are slots, max_slots, user and port"};
}

Error given_twice(std::string_view word) {
  return {format("{} repeats an earlier setting of this line", quote(word)), "keep one of the two"};
}

Result<> apply_setting(std::string_view word, Host& settings) {
  const auto equals = word.find('=');
  if (equals == std::string_view::npos) return Error{format("unexpected {} after the host", quote(word)), kLineHint};
  const auto value = word.substr(equals + 1);
  std::string key = to_lower(word.substr(0, equals));
  std::replace(key.begin(), key.end(), '-', '_');

  if (is_one_of(key, {"user", "username", "user_name"})) {
    if (!settings.user.empty()) return given_twice(word);
    settings.user = value;
    return check_user_name(value);
  }
  if (key == "port") {
    if (settings.port) return given_twice(word);
    settings.port = parse_in_range(value, 1, 65535);
    if (settings.port) return Done{};
    return Error{format("the port {} is not a number from 1 to 65535", quote(value)),
                 "give the port of the host's sshd"};
  }
  const bool is_ceiling = is_one_of(key, {"max_slots", "slots_max", "max_cpu", "cpu_max", "max_count", "count_max"});
  if (!is_ceiling && !is_one_of(key, {"slots", "count", "cpu"})) return refuse_key(key, word.substr(0, equals));
  auto& figure = is_ceiling ? settings.max_slots : settings.slots;
  if (figure) return given_twice(word);
  const auto count = parse_slot_count(value);
  if (!count) return count.error();
  figure = *count;
  return Done{};
}

bool is_rank_line(const std::vector<std::string_view>& words) {
  return words.size() > 1 && to_lower(words[0]) == "rank" && parse_natural(split(words[1], '=')[0]);
}

// A spreadsheet's row has commas before its settings, and for its empty cells.
std::string without_cell_commas(std::string line) {
  line.erase(line.find_last_not_of(", ") + 1);
  for (auto end = line.find_first_of(", "); end != std::string::npos;) {
    const auto start = line.find_first_not_of(',', end + 1);
    const auto next = line.find_first_of(", ", start);
    const bool is_setting = std::string_view(line).substr(start, next - start).find('=') != std::string_view::npos;
    if (is_setting) line.replace(end, start - end, start - end, ' ');
    end = next;
  }
  return line;
}

// What sinfo, kubectl and spreadsheets put above a list. It would pass for a host.
Result<> refuse_heading(std::string_view first_line) {
  if (!is_one_of(to_lower(first_line), {"hostname", "hostnames", "hosts", "name", "nodelist", "nodes"})) return Done{};
  return Error{format("{} looks like a heading, not a host", quote(first_line)),
               format("remove the line; if there is such a host, write {} slots=N", first_line)};
}

Result<> add_line(std::string_view line, const std::string& place, HostCollector& collector) {
  if (line.find("\x1b[") != std::string_view::npos) {
    return Error{"the line has a terminal's colour codes", "make the file again with --color=never"};
  }
  if (auto refused = collector.empty() ? refuse_heading(line) : Done{}; !refused) return refused;
  const auto words = split_words(line);
  if (is_rank_line(words)) {
    return Error{"Open MPI's rankfile lines (rank N=HOST) are not supported",
                 "list the hosts in rank order as HOST slots=N"};
  }
  const auto entries = split_host_list(words[0]);
  if (entries.empty() || words[0].find('=') != std::string_view::npos) {
    return Error{format("expected a host, found {}", quote(words[0])), kLineHint};
  }
  Host settings{.origin = place};
  for (std::size_t index = 1; index < words.size(); ++index) {
    if (auto applied = apply_setting(words[index], settings); !applied) return applied;
  }
  for (const auto entry : entries) {
    if (auto added = add_host_entry(entry, settings, collector); !added) return added;
  }
  return Done{};
}

Result<> add_option_value(std::string_view value, HostCollector& collector) {
  const auto entries = split_host_list(value);
  if (entries.empty()) return Error{"it names no host", "write -H a,b or -H a:4,b:4"};
  // In DeepSpeed, -H names a hostfile.
  if (value.find('/') != std::string_view::npos) return Error{"it takes hosts, not a path", "use --hostfile FILE"};
  for (const auto entry : entries) {
    if (auto added = add_host_entry(entry, {.origin = "-H"}, collector); !added) return added;
  }
  return Done{};
}

}  // namespace

Result<HostSet> read_hostfile(const std::string& path) {
  const auto text = read_text_file(path, "hostfile");
  if (!text) return text.error();

  HostCollector collector(&Host::slots);
  LineCleaner cleaner;
  std::size_t number = 0;
  for (const auto written : split(*text, '\n')) {
    const std::string line = without_cell_commas(cleaner.clean(written, ++number));
    if (line.empty()) continue;
    const std::string place = place_in_file(path, number);
    if (const auto added = add_line(line, place, collector); !added) return located(place, added.error());
  }
  if (const auto line = cleaner.open_comment()) {
    return located(place_in_file(path, *line), {"the comment that starts here is not closed", "end it with */"});
  }
  if (collector.empty()) return Error{format("hostfile {} names no host", quote(path)), kLineHint};
  return std::move(collector).finish("hostfile");
}

Result<HostSet> parse_host_option(const std::vector<std::string>& values) {
  HostCollector collector(&Host::slots);
  for (const auto& value : values) {
    const auto added = add_option_value(value, collector);
    if (!added) return located(format("-H {}", quote(value)), added.error());
  }
  if (collector.empty()) return Error{"-H names no host", "write -H a,b or -H a:4,b:4"};
  return std::move(collector).finish("hosts");
}

}  // namespace dlrun
