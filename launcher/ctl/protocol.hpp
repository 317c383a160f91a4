// Between dlrun-ctl and a head on the same host, or an agent, which passes the call on to its head.
//
// Each listens on an abstract socket, which leaves no file and is listed in /proc/net/unix. Anyone can make or call
// such a socket, so each end checks the other's user id. A call is one frame of base/bytes.hpp each way:
//
//   describe | status [json] | stacks | signal NAME | stop | journal
//   detach | interrupt SIGNAL
//   ok TEXT | error MESSAGE HINT
//
// The head words the answers, so the two need not be of one release. That to "describe" is "ok" and the columns of
// `dlrun-ctl list` from HOST on.
//
// The kept output is pulled in pieces, so a reader can go on with another head. With "wait", the answer at the log's
// end comes when there is more, or after kLongestPoll.
//
//   output OFFSET|recent now|wait READER
//   ok OFFSET BYTES END_OF_LOG LAST_DETACH [CLOSING_ENTRIES]
//
// LAST_DETACH changes with each "detach". READER is a random name if the reader follows the job to its end. It may be
// cut off before the log has its closing entries, and so gets them apart. One whose name begins with kLocalReader finds
// them in the record instead, unless the head cannot write there.
#pragma once

#include <unistd.h>

#include <string>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/time.hpp"
#include "os/random.hpp"

namespace dlrun {

inline constexpr Milliseconds kLongestPoll = 2 * kSecond;
inline constexpr const char* kLocalReader = "local-";

// An agent waits this long for an answer.
inline constexpr Milliseconds kTimeForHead = 15 * kSecond;

// It may be worth asking again.
inline Fields no_head_answer() {
  return {"error", "the job's head does not answer, or has just changed", "try again in a moment"};
}

enum class ControlEnd : std::uint8_t { kHead, kAgent };

// The name goes on with "JOB/PID/RANDOM".
inline std::string control_socket_prefix(ControlEnd end) {
  return format("{}/{}/", end == ControlEnd::kHead ? "dlrun-ctl" : "dlrun-node", geteuid());
}

// The random part keeps someone who knows the job's id from taking the name first.
inline std::string make_control_address(const std::string& job, ControlEnd end) {
  return format("{}{}/{}/{:x}", control_socket_prefix(end), job, getpid(), random_value<std::uint64_t>());
}

}  // namespace dlrun
