#pragma once

#include <functional>
#include <list>
#include <string_view>

#include "job/messages.hpp"
#include "os/buffered_socket.hpp"

namespace dlrun {

// The argument of the processes that run the tests. Each reads an Examine from stdin, and answers on the same socket.
inline constexpr std::string_view kExamineFlag = "--examine";

std::string encode_for_examination(Message message);
// Absent while `buffer` holds no whole message.
std::optional<Message> take_from_examination(std::string& buffer);

// The agent's side of --check. It sets no time limits: the launcher does, and the agent's end kills what still runs.
class Examiner {
 public:
  Examiner(Contact contact, std::function<void(Message)> report);

  void examine(Examine order);

  // It may block.
  void remove_mark() const;

 private:
  struct Run {
    explicit Run(Test of_test) : test(of_test) {}

    Test test;
    std::optional<BufferedSocket> socket;
    bool is_done = false;
  };

  void start(const Examine& order, const Environment& variables);
  void receive(Run& run);

  Contact contact_;
  std::function<void(Message)> report_;
  JobSpec job_;
  Environment environment_;
  std::list<Run> runs_;
  std::string mark_;
};

}  // namespace dlrun
