// Every fuzz target on its seeds, on the inputs that once broke it, and on a fixed series of changes to both.

#include <doctest/doctest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>

#include "base/bytes.hpp"
#include "os/interfaces.hpp"
#include "target.hpp"

namespace dlrun::fuzz {
namespace {

constexpr int kRounds = 3000;

class Mutator {
 public:
  explicit Mutator(Strings inputs) : inputs_(std::move(inputs)) {}

  std::string next() {
    std::string input = inputs_[below(inputs_.size())];
    for (std::size_t left = 1 + below(4); left > 0; --left) change(input);
    return input;
  }

 private:
  // The standard fixes the engine's numbers, but not a distribution's.
  std::size_t below(std::size_t limit) { return random_() % limit; }

  std::string piece_of(const std::string& text) {
    const std::size_t start = below(text.size() + 1);
    return text.substr(start, 1 + below(24));
  }

  void change(std::string& input) {
    static const Strings kEdges = {
        "0",  "-1", "65537", "2147483648", "9223372036854775807", "\n", "\x1b[2J", "\xff\xff\xff\xff", "\xc3",
        "\"", "\\", " ",     {'\0'},       std::string(300, 'a')};
    const std::size_t at = below(input.size() + 1);
    switch (below(6)) {
      case 0:
        input.replace(at, 1, 1, static_cast<char>(below(256)));
        break;
      case 1:
        input.erase(at, 1 + below(8));
        break;
      case 2:
        input.resize(at);
        break;
      case 3:
        input.insert(at, kEdges[below(kEdges.size())]);
        break;
      case 4:
        input.insert(at, piece_of(input));
        break;
      default:
        input.insert(at, piece_of(inputs_[below(inputs_.size())]));
    }
  }

  Strings inputs_;
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

Strings regressions_of(const Target& target) {
  Strings inputs;
  std::error_code none;
  for (const auto& file :
       std::filesystem::directory_iterator(DLRUN_REGRESSIONS / std::filesystem::path(target.name), none)) {
    inputs.emplace_back(file.file_size(), 0);
    std::ifstream(file.path()).read(inputs.back().data(), std::ssize(inputs.back()));
  }
  std::sort(inputs.begin(), inputs.end());
  return inputs;
}

bool accepts(const Target& target, const std::string& input) {
  try {
    return target.run(input);
  } catch (const std::exception& problem) {
    FAIL(std::string(problem.what()) << "\nthe input, for xxd -r -p: " << to_hex(input));
    return false;
  }
}

void check_properties(const Target& target) {
  for (const auto& seed : target.seeds) CHECK_MESSAGE(accepts(target, seed), "refused: " << seed);
  Strings inputs = regressions_of(target);
  for (const auto& input : inputs) accepts(target, input);

  inputs.insert(inputs.end(), target.seeds.begin(), target.seeds.end());
  Mutator mutator(std::move(inputs));
  int accepted = 0;
  for (int round = 0; round < kRounds; ++round) accepted += accepts(target, mutator.next()) ? 1 : 0;
  // Most properties are about what is accepted.
  CHECK(accepted > kRounds / 100);
}

}  // namespace

TEST_CASE("the parsers' properties hold") {
  // --local-addr looks its value up, and the values here must reach no name server.
  REQUIRE(resolve_host("localhost").empty());
  REQUIRE(resolve_host("127.0.0.1").size() == 1);
  static const Targets kTargets = all_targets();
  for (const auto& target : kTargets) {
    SUBCASE(std::string(target.name).c_str()) { check_properties(target); }
  }
}

TEST_CASE("every folder of regression inputs has its target") {
  const Targets targets = all_targets();
  for (const auto& folder : std::filesystem::directory_iterator(DLRUN_REGRESSIONS)) {
    const std::string name = folder.path().filename();
    CHECK_MESSAGE(std::any_of(targets.begin(), targets.end(), [&](const Target& one) { return one.name == name; }),
                  name);
  }
}

}  // namespace dlrun::fuzz
