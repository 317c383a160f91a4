// Advice on a rank's failure. There is none without evidence for it.
#pragma once

#include <string>

#include "protocol/messages.hpp"

namespace dlrun {

std::string hint_for(const Symptom& symptom, const Plan& plan);
std::string hint_for(const Exited& exited, const Plan& plan);

// For a job with --container. It comes before the others, and `lines` are the rank's last.
std::optional<std::string> hint_in_container(const std::vector<std::string>& lines);

bool lacks_shared_memory(const Symptom& symptom);

}  // namespace dlrun
