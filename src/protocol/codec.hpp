// An envelope as bytes: the kind of message (1 byte, counting through link messages, orders and reports), the agent
// (4), the attempt (4), and its fields in their order. Numbers are LEB128. A string or list follows its size, an
// optional value a 0 or 1, and a variant its index. Output is simpler: its rank (4), its stream (1), its sequence
// (6) and its bytes follow as they are.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "protocol/messages.hpp"

namespace dlrun {

struct Encoded {
  std::string head;
  std::string_view body;  // Points into the envelope, which spares Output a copy.
};

Encoded encode(const LinkEnvelope& envelope);
Encoded encode(const OrderEnvelope& envelope);
Encoded encode(const ReportEnvelope& envelope);
std::optional<AnyEnvelope> decode(std::string_view frame);

// The same frames in the same order, with the small ones packed into Bundles.
std::vector<Encoded> bundle(std::vector<Encoded> frames);

// What the discovery process tells its parent.
std::string encode_discovery(const Result<Machine>& discovery);
std::optional<Result<Machine>> decode_discovery(std::string_view bytes);

}  // namespace dlrun
