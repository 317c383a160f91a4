#pragma once

// The line that a new agent prints on stdout, amid whatever a login shell or a prolog says there:
//
//   dlrun-agent PROTOCOL RELEASE NAME INDEX ID PORT KEY [ADDRESS...]
//
// The first four words never change, so that any two releases can tell that they differ, and where.

#include <optional>
#include <string>
#include <string_view>

#include "net/secret.hpp"
#include "protocol/messages.hpp"
#include "protocol/version.hpp"

namespace dlrun {

struct Announcement {
  int protocol = kProtocol;
  std::string release{kRelease};
  std::string name;  // The node's name, Slurm's if it has one.
  int index = 0;     // The node's position in its Slurm step.
  Contact contact;
  PublicKey key{};
};

std::string encode_announcement(const Announcement& announcement);

// Absent for any other line. Of a foreign protocol, only the first four words are read.
std::optional<Announcement> decode_announcement(std::string_view line);

}  // namespace dlrun
