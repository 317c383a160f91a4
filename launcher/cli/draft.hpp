#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "base/result.hpp"
#include "cli/request.hpp"

namespace dlrun {

// Whose flag it is. Those that dlrun shares with a peer are its own.
enum class Dialect { kOwn, kTorchrun, kMpirun, kSrun };

// A request while its flags are being read, with what matters only until all of them are known.
struct Draft : Request {
  Environment environment = current_environment();
  std::set<Dialect> dialects;
  std::set<std::string, std::less<>> given;  // By the flags' last names.
  std::set<std::string, std::less<>> typed;  // As they were spelled.
  std::string_view flag;                     // The last name of the one that is being applied.

  std::vector<std::string> ssh_options;  // To follow the ssh command, whichever it will be.

  bool speaks(Dialect dialect) const { return dialects.contains(dialect); }
  void note(std::string text) { notes.push_back({Verbosity::kNormal, std::move(text)}); }
};

// The parts that the tables of flags are made of. Each returns what it expected instead of `value`, or nothing.

using Value = const std::string&;

inline constexpr Milliseconds kShortestTimeout = 100;

template <typename Field, typename Setting>
std::string set(Field& field, Setting setting) {
  field = std::move(setting);
  return {};
}

template <typename Field>
std::string set_text(Field& field, Value value) {
  return value.empty() ? "a value" : set(field, value);
}

std::string add(std::vector<std::string>& list, Value value);
std::string set_count(std::optional<int>& field, Value value, int most);
std::string set_natural(int& field, Value value, int most);
std::string set_duration(Milliseconds& field, Value value, Milliseconds least);

// For a peer's flag that asks for what dlrun does anyway.
std::string is_the_default(Draft& request, Value value);

// Whether `word` is one of the space-separated `words`.
bool is_one_of(std::string_view word, std::string_view words);

// Splits a user's command at white space, honouring quotes and backslashes. Nothing is expanded.
Result<std::vector<std::string>> split_command(std::string_view text);

// What the peers do besides reading their flags one by one.

// PET_NNODES and its kin stand in for the flags that the command line lacks.
Result<> read_torchrun_variables(Draft& draft);

// These apply the rules between flags. Where a peer's habits and dlrun's differ, only a command line with a flag that
// is the peer's alone gets the peer's.
Result<> settle_torchrun(Draft& draft);
Result<> settle_mpirun(Draft& draft);
Result<> settle_srun(Draft& draft);

// Scripts written for mpirun or srun choose their own MASTER_PORT, and expect rank 0 to serve it.
inline void leave_store_to_rank0(Draft& draft) {
  if (!draft.given.contains("--store") && !draft.speaks(Dialect::kTorchrun)) draft.frameworks.hosts_store = false;
}

}  // namespace dlrun
