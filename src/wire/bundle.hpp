#pragma once

#include <vector>

#include "job/messages.hpp"

namespace dlrun {

// The same envelopes in the same order, with the small ones packed into Bundles. A Link takes those apart again.
std::vector<Envelope> bundle(std::vector<Envelope> envelopes);

}  // namespace dlrun
