#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/text.hpp"
#include "net/announcement.hpp"
#include "net/dial.hpp"
#include "os/spawn.hpp"

namespace dlrun {
namespace {

// Starts a real agent, calls its port with the right secret, and asks it to prepare a job.
bool prepares_a_callers_job(const std::string& flag) {
  auto [ours, theirs] = make_socket_pair();
  const Descriptor null = open_null();
  const Child guard = spawn({DLRUN_PROGRAM, {"dlrun", flag}}, {theirs.get(), theirs.get(), null.get()});
  theirs.close();
  std::string line;
  for (char byte = 0; (trim(line).empty() || byte != '\n') && read(ours.get(), &byte, 1) == 1;) line += byte;
  const Announcement announcement = decode_announcement(trim(line)).value();
  const Contact& contact = announcement.contact;
  const KeyPair keys;
  const Secret secret = keys.agree(announcement.key);
  write_all(ours.get(), encode_introduction({keys.public_key(), kMinute}));

  bool answered = false;
  std::shared_ptr<Link> call;
  const Dial dial({contact.id, contact.port, {"127.0.0.1"}}, secret, kMinute, 0, [&](const auto&, auto link) {
    REQUIRE(link);
    call = std::move(link);
    call->set_handlers({.on_report =
                            [&](const ReportEnvelope&) {
                              answered = true;
                              stop_event_loop();
                            },
                        .on_broken = [](const std::string&) { stop_event_loop(); }});
    call->send({0, Adopt{0, {{"node"}}, 2, {}}});
    call->send({0, Prepare{{.id = "1", .program = {"true"}, .directory = "/"}}});
  });
  run_event_loop();
  call->close();
  ours.close();
  waitpid(guard.pid, nullptr, 0);
  return answered;
}

}  // namespace

TEST_CASE("a joined node's agent takes no job from the network, even from one who knows the secret") {
  std::signal(SIGPIPE, SIG_IGN);
  CHECK(prepares_a_callers_job("--agent=tcp"));
  CHECK_FALSE(prepares_a_callers_job("--agent=joined"));
}

}  // namespace dlrun
