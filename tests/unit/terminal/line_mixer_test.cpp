#include "terminal/line_mixer.hpp"

#include <doctest/doctest.h>

#include <random>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

std::string add(LineMixer& mixer, int rank, std::string_view bytes) {
  mixer.add(rank, Stream::kOut, bytes);
  return mixer.take();
}

std::string pass(LineMixer& mixer, Milliseconds time) {
  for (; time > 0; time -= LineMixer::kTick) mixer.tick();
  return mixer.take();
}

}  // namespace

TEST_CASE("a line that arrives in pieces comes out whole") {
  LineMixer mixer(true);
  CHECK(add(mixer, 0, "one\ntw") == "[0] one\n");
  CHECK(add(mixer, 1, "other\n") == "[1] other\n");
  CHECK(add(mixer, 0, "o\n\n") == "[0] two\n[0] \n");
}

TEST_CASE("a prompt shows after a pause, and others wait for its end") {
  LineMixer mixer(false);
  CHECK(add(mixer, 0, "saving... ").empty());
  CHECK(pass(mixer, 50) == "saving... ");
  CHECK(add(mixer, 1, "other\n").empty());
  CHECK(pass(mixer, 500).empty());
  CHECK(add(mixer, 0, "done\n") == "done\nother\n");
}

TEST_CASE("a line that stays open does not hold the others up for ever") {
  LineMixer mixer(false);
  add(mixer, 0, "(Pdb) ");
  CHECK(pass(mixer, 50) == "(Pdb) ");
  add(mixer, 1, "other\n");
  CHECK(pass(mixer, 2 * kSecond) == "\nother\n");
  CHECK(add(mixer, 0, "\nnext\n") == "next\n");
}

TEST_CASE("progress bars are redrawn in place, with their label") {
  LineMixer mixer(true);
  add(mixer, 0, "\r10%");
  CHECK(pass(mixer, 50) == "\r[0] 10%");
  CHECK(add(mixer, 0, "\r20%") == "\r[0] 20%");
  add(mixer, 1, "\r15%");
  CHECK(pass(mixer, 50) == "\r[1] 15%");
  CHECK(add(mixer, 2, "line\r\n") == "\n[2] line\r\n");
}

TEST_CASE("the cut end of a stdio buffer waits for the rest of its line") {
  LineMixer mixer(false);
  CHECK(add(mixer, 0, "a\n" + std::string(4094, 'b')) == "a\n");
  CHECK(pass(mixer, kMinute).empty());
  mixer.flush();
  CHECK(mixer.take() == std::string(4094, 'b'));
}

TEST_CASE("a last line without a newline gets one only if something follows") {
  LineMixer mixer(false);
  add(mixer, 0, "end");
  CHECK(add(mixer, 0, "") == "end");
  CHECK(add(mixer, LineMixer::kOwnRank, "dlrun: x\n") == "\ndlrun: x\n");
}

TEST_CASE("no line goes on after a flush, whether it was shown or held back") {
  LineMixer mixer(false);
  add(mixer, 0, "shown");
  CHECK(pass(mixer, 50) == "shown");
  add(mixer, 1, "held back");
  mixer.flush();
  CHECK(mixer.take() == "\nheld back");
  CHECK(add(mixer, 1, "next\n") == "\nnext\n");
  CHECK(add(mixer, 0, "\n") == "\n");
}

TEST_CASE("however the streams are cut and shuffled, every rank's lines come out whole and in order") {
  for (unsigned seed = 0; seed < 50; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::vector<std::string> written(4);
    for (int line = 0; line < 40; ++line) written[random() % 4] += format("{:x<{}}\n", line, random() % 200 + 1);
    auto unsent = written;
    LineMixer mixer(true);
    for (int step = 0; !join(unsent, "").empty(); ++step) {
      const int rank = static_cast<int>(random() % 4);
      const std::size_t size = random() % 150 + 1;
      if (!unsent[rank].empty()) mixer.add(rank, Stream::kOut, unsent[rank].substr(0, size));
      unsent[rank].erase(0, size);
      for (int tick = 0; tick < 4 && step % 20 == 0; ++tick) mixer.tick();
    }
    mixer.flush();
    const std::string merged = mixer.take();
    std::vector<std::string> read(4);
    for (const auto line : split(merged, '\n')) {
      if (!line.empty()) read.at(line[1] - '0') += format("{}\n", line.substr(4));
    }
    CHECK(read == written);
  }
}

}  // namespace dlrun
