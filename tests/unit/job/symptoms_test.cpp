#include "job/symptoms.hpp"

#include <doctest/doctest.h>

#include "base/text.hpp"
#include "job/signal_waves.hpp"

namespace dlrun {
namespace {

using Kind = Symptom::Kind;

std::string traceback(const std::string& exception) {
  return "Traceback (most recent call last):\n  File \"train.py\", line 88, in save\n    save(x)\n"
         "  File \"/env/lib/python3.12/site-packages/torch/x.py\", line 1, in f\n    g()\n" +
         exception + "\n";
}

const std::string kOwn = traceback("TypeError: not a path");
const std::string kPeer = traceback("RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer");
const std::string kDuring = "\nDuring handling of the above exception, another exception occurred:\n\n";
const std::string kFrom = "\nThe above exception was the direct cause of the following exception:\n\n";

}  // namespace

TEST_CASE("an exception is shown with its place in the user's own code") {
  std::string prefixed;
  for (const auto line : split(kOwn, '\n')) prefixed += "[rank12]: " + std::string(line) + "\r\n";
  for (const auto& tail : {kOwn, prefixed, kOwn.substr(10), kOwn + "[W] destroy_process_group() was not called\n"})
    CHECK(join(read_symptom(tail).lines, "|") == "File \"train.py\", line 88, in save|TypeError: not a path");
}

TEST_CASE("a fault of a rank's own is told from the lack of another rank") {
  const std::vector<std::pair<std::string, Kind>> cases{
      {"", Kind::kNone},
      {"loss 0.3\n", Kind::kNone},
      {kOwn, Kind::kException},
      {kPeer, Kind::kPeerGone},
      {traceback("ConnectionResetError: [Errno 104] Connection reset by peer"), Kind::kException},
      {traceback("RuntimeError: NCCL error: unhandled cuda error"), Kind::kException},
      {traceback("torch.distributed.DistBackendError: NCCL error\nncclRemoteError: A call failed"), Kind::kPeerGone},
      {traceback("RuntimeError: [gloo/unbound_buffer.cc:81] Timed out waiting 1000ms for recv"), Kind::kTimeout},
      {"[E ProcessGroupNCCL.cpp:616] Watchdog caught collective operation timeout\nframe #0: a\n", Kind::kTimeout},
      {"terminate called after throwing an instance of 'std::bad_alloc'\n", Kind::kException},
      {kOwn + kDuring + kPeer, Kind::kException},
      {kPeer + kDuring + kOwn, Kind::kPeerGone},
      {kOwn + kFrom + kPeer, Kind::kPeerGone},
      {kOwn + "Exception ignored in: <function f>\n" + kPeer, Kind::kException},
      {kPeer + kOwn, Kind::kException},
      {kOwn + join(std::vector<std::string>(30, "went on"), "\n"), Kind::kNone},
  };
  for (const auto& [tail, kind] : cases) {
    CAPTURE(tail);
    CHECK(read_symptom(tail).kind == kind);
  }
}

TEST_CASE("last words are few, short and safe for a terminal") {
  const auto lines = read_symptom(std::string(5000, 'x') + "\n10%\r99%\n\x1b[2J\n").lines;
  REQUIRE(lines.size() == 3);
  CHECK(lines[0].size() < 500);
  CHECK(lines[1] == "99%");
  CHECK(lines[2].find('\x1b') == std::string::npos);
}

TEST_CASE("a signal counts as often as its most signalled source was") {
  SignalWaves waves(0);
  for (const int source : {1, 2, 3, 2, 1}) waves.note(10, source, 5000);
  CHECK(waves.take_due(5000).size() == 2);
  waves.note(10, 4, 9000);
  CHECK(waves.take_due(9000).size() == 1);
}

}  // namespace dlrun
