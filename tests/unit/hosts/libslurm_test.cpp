// Compares host lists with Slurm's own library on generated inputs.

#include <slurm/slurm.h>
#include <sys/wait.h>

#include <array>
#include <optional>
#include <random>

#include "helpers.hpp"
#include "hosts/host_list.hpp"

namespace dlrun {
namespace {

constexpr bool kSlurmTakesSuffixes = SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(23, 11, 0);

[[noreturn]] void print_expansion(const std::string& text, int output) {
  const Descriptor null = open_null();
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(null.get(), stream);
  auto* list = slurm_hostlist_create(text.c_str());
  if (list == nullptr) _exit(1);
  std::vector<std::string> names;
  while (const char* name = slurm_hostlist_shift(list)) names.emplace_back(name);
  _exit(write_all(output, join(names, " ")));
}

// In a child process, since libslurm answers bad input by logging and sometimes by exiting.
std::optional<std::string> expand_with_slurm(const std::string& text) {
  Pipe pipe = make_pipe();
  const pid_t child = must(fork(), "fork");
  if (child == 0) print_expansion(text, pipe.write_end.get());
  pipe.write_end.close();
  std::string names;
  std::array<char, 4096> buffer{};
  while (const auto count = read_some(pipe.read_end.get(), buffer.data(), buffer.size()).value_or(0)) {
    names.append(buffer.data(), count);
  }
  int status = 0;
  must(waitpid(child, &status, 0), "wait for a child");
  return status == 0 ? std::optional(names) : std::nullopt;
}

class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {}

  std::string list() {
    std::string text = item();
    for (auto more = below(3); more > 0; --more) {
      text += pick({",", ",", " ", "\t", ",,", ", "});
      text += item();
    }
    return text;
  }

  std::string mutate(std::string text) {
    for (auto edits = 1 + below(2); edits > 0; --edits) {
      const auto at = below(text.size() + 1);
      const auto removed = below(2);
      text.replace(at, removed, pick({"", "", "[", "]", ",", "-", " ", "0", "7", "x", "+", ":", "."}));
    }
    return text;
  }

 private:
  std::size_t below(std::size_t bound) { return random_() % bound; }
  std::string pick(const std::vector<std::string>& choices) { return choices[below(choices.size())]; }

  std::string range() {
    const auto low = below(12) + 90 * below(2);
    std::string text = format("{:0{}}", low, 1 + below(3));
    if (below(3) == 0) return text;
    const auto high = low + below(3);
    return text + format("-{:0{}}", high, 1 + below(3));
  }

  std::string item() {
    const auto groups = below(5);
    if (groups == 0) return pick({"login", "n1", "n02", "n2", "10.0.0.1", "7"});
    std::string text;
    for (std::size_t group = 0; group < groups; ++group) {
      text += pick({"n", "gpu-", "r0", "10.0.", "_", ""}) + "[";
      text += range();
      if (below(3) == 0) text += "," + range();
      text += "]";
    }
    if (kSlurmTakesSuffixes && below(3) == 0) text += pick({"-ib", ".c.org", "0"});
    return text;
  }

  std::mt19937 random_;
};

// Deliberate difference: libslurm makes names such as "n]" out of brackets that do not pair up. dlrun refuses them.
bool has_unpaired_bracket(std::string_view text) {
  bool open = false;
  for (const char character : text) {
    if (character != '[' && character != ']') continue;
    if (open == (character == '[')) return true;
    open = !open;
  }
  return open;
}

// Deliberate difference: libslurm reads bounds with strtoul, so it takes "n[ 1]", "n[+1]", "n[1-]" and "n[1:-2]", and
// pads by their length. dlrun wants digits.
bool has_loose_bound(std::string_view text) {
  const auto pieces = split(text, '[');
  for (std::size_t index = 1; index < pieces.size(); ++index) {
    for (const auto range : split(split(pieces[index], ']')[0], ',')) {
      if (range.find_first_of(" \t+") != std::string_view::npos || range.ends_with('-')) return true;
      const auto bounds = split(range, '-');
      if (bounds.size() == 2 && !bounds[0].empty() && !parse_natural(bounds[0])) return true;
    }
  }
  return false;
}

// Deliberate difference: libslurm drops an item in silence if it has a bad group before its last two. dlrun refuses it.
bool has_bad_early_group(std::string_view text) {
  for (auto item : split_host_list(text)) {
    for (int group = 0; group < 2; ++group) item = item.substr(0, item.rfind('['));
    if (!expand_host_list(item)) return true;
  }
  return false;
}

// Deliberate difference: dlrun takes text after the last bracket, whichever Slurm is installed.
bool has_suffix(std::string_view text) {
  for (const auto item : split_host_list(text)) {
    if (item.find(']') != std::string_view::npos && !item.ends_with(']')) return true;
  }
  return false;
}

}  // namespace

TEST_CASE("valid host lists expand as in libslurm, which also reads their compressed form") {
  Generator generator(1);
  for (int round = 0; round < 1500; ++round) {
    const std::string text = generator.list();
    CAPTURE(text);
    const auto names = expand_host_list(text);
    REQUIRE(names);
    REQUIRE(expand_with_slurm(text).value_or("refused") == join(*names, " "));
    REQUIRE(expand_with_slurm(compress_host_list(*names)).value_or("refused") == join(*names, " "));
  }
}

TEST_CASE("damaged host lists fare as in libslurm, but for the deliberate differences") {
  Generator generator(2);
  int both_accept = 0;
  int both_refuse = 0;
  for (int round = 0; round < 4000; ++round) {
    const std::string text = generator.mutate(generator.list());
    CAPTURE(text);
    const auto names = expand_host_list(text);
    if (has_unpaired_bracket(text) || has_loose_bound(text) || has_bad_early_group(text)) {
      REQUIRE_FALSE(names);
      continue;
    }
    if (has_suffix(text) && !kSlurmTakesSuffixes) continue;
    // Deliberate difference: libslurm limits each range, and dlrun the whole list.
    if (!names && names.error().message.ends_with("more than 65536 hosts")) continue;
    REQUIRE(expand_with_slurm(text).value_or("refused") == (names ? join(*names, " ") : "refused"));
    ++(names ? both_accept : both_refuse);
  }
  CHECK(both_accept > 500);
  CHECK(both_refuse > 500);
}

}  // namespace dlrun
