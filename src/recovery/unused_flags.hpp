#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// Some flags apply only to checkpoints that are saved through dlrun. This tells a user whose script saves none, once.
// Call it only while the job has no such checkpoint.
class UnusedFlags {
 public:
  explicit UnusedFlags(const JobSpec& job);

  // A framework's save settles the matter. A bare torch.save does not, as it may be a part of something else.
  std::optional<std::string> on_hook_call(const Fields& fields);
  // `own_save` is the script's newest, or empty.
  std::optional<std::string> at_end(const std::string& own_save) { return warn(own_save, ""); }

 private:
  std::optional<std::string> warn(const std::string& own_save, const std::string& framework);

  std::vector<std::string> flags_;  // Those still to be spoken of.
};

}  // namespace dlrun
