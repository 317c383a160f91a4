#pragma once

#include <set>
#include <string>

#include "base/environment.hpp"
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

}  // namespace dlrun
