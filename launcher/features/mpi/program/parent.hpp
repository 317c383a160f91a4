#pragma once

#include <optional>
#include <string>

#include "base/bytes.hpp"
#include "os/descriptor.hpp"

namespace dlrun {

// The socket to the dlrun that started this program. It arrives as stdout, which then becomes a copy of stderr, so
// that nothing that libpmix prints is taken for a frame.
class Parent {
 public:
  Parent();

  // From any thread.
  void send(const Fields& fields) const;

  // Blocks. Absent once the parent has gone.
  std::optional<Fields> receive();

  // Sends "failed" and the reason, and exits.
  [[noreturn]] void fail(const std::string& reason) const;

  // Fails unless libpmix's `status` for that call is a success.
  void check(int status, const char* call) const;

 private:
  Descriptor socket_;
  std::string incoming_;
};

}  // namespace dlrun
