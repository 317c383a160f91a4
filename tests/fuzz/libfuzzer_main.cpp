// DLRUN_FUZZ_TARGET=NAME fuzz [CORPUS_FOLDER | INPUT_FILE]... [-OPTION...]
//
// Without the variable, it lists the targets. A folder that comes first is given the target's seeds.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "base/environment.hpp"
#include "base/format.hpp"
#include "target.hpp"

namespace {

dlrun::fuzz::Target chosen;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter): libFuzzer declares these.
extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  const auto name = dlrun::lookup(dlrun::current_environment(), "DLRUN_FUZZ_TARGET");
  std::string names;
  for (const auto& target : dlrun::fuzz::all_targets()) {
    names += dlrun::format("{}\n", target.name);
    if (target.name == name) chosen = target;
  }
  if (chosen.run == nullptr) {
    std::fputs(names.c_str(), stdout);
    std::fflush(stdout);
    std::_Exit(name ? 1 : 0);
  }
  for (std::size_t index = 0; *count > 1 && index < chosen.seeds.size(); ++index) {
    std::ofstream(dlrun::format("{}/seed-{}", std::string_view((*words)[1]), index)) << chosen.seeds[index];
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  chosen.run({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
