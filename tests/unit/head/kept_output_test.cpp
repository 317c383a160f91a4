#include "head/kept_output.hpp"

#include <doctest/doctest.h>

#include "os/event_loop.hpp"
#include "scratch.hpp"

namespace dlrun {
namespace {

using Kind = OutputEntry::Kind;
using namespace std::string_literals;

std::string entry_of(std::string text, int attempt = 0) {
  return encode_entry({Kind::kOut, attempt, 0, "", std::move(text)});
}

std::vector<std::string> texts_of(const std::vector<OutputEntry>& entries) {
  std::vector<std::string> texts;
  texts.reserve(entries.size());
  for (const OutputEntry& entry : entries) texts.push_back(entry.kind == Kind::kGap ? "gap " + entry.text : entry.text);
  return texts;
}

// Nothing comes back by itself.
struct Head {
  void run_until(const std::function<bool()>& condition) {
    Timer timer([] { stop_event_loop(); });
    for (int round = 0; round < 30'000 && !condition(); ++round) {
      timer.start(1);
      run_event_loop();
    }
    REQUIRE(condition());
  }

  LogPiece read(std::int64_t offset) {
    std::optional<LogPiece> piece;
    output.read(offset, 0, [&](LogPiece it) { piece = std::move(it); });
    run_until([&] { return piece.has_value(); });
    return piece.value_or(LogPiece());
  }

  std::string file() const { return read_small_file(folder + "/output.log").value_or(""); }

  void on_message(const TerminalMessage& message) {
    if (const auto* it = std::get_if<OutputTaken>(&message)) taken += it->bytes;
    is_flushed |= std::holds_alternative<Flushed>(message);
  }

  Scratch scratch;
  std::string folder = scratch.path() + "/job";
  std::string handed;
  std::int64_t taken = 0;
  bool is_flushed = false;
  std::vector<std::string> warnings;
  KeptOutput output{Launch(),
                    {.send = [this](const TerminalMessage& message) { on_message(message); },
                     .replicate = [this](const std::string& bytes) { handed += bytes; },
                     .warn = [this](const std::string& text) { warnings.push_back(text); },
                     .folders = [this] { return std::vector{folder}; }}};
};

}  // namespace

TEST_CASE("a reader finds entries with any bytes, however the log is cut into pieces") {
  std::string every_byte;
  for (int byte = 0; byte < 256; ++byte) every_byte += static_cast<char>(byte);
  const std::string log = entry_of(every_byte) + entry_of(entry_of("inner")) + entry_of("");
  for (const std::size_t size : {std::size_t{1}, std::size_t{7}, log.size()}) {
    OutputLogReader reader(true);
    std::vector<std::string> texts;
    for (std::size_t offset = 0; offset < log.size(); offset += size) {
      for (auto& text : texts_of(reader.add(reader.offset(), log.substr(offset, size)))) texts.push_back(text);
    }
    CHECK(texts == std::vector{every_byte, entry_of("inner"), ""s});
  }
}

TEST_CASE("a reader tells of what is missing, and gives no part of an entry") {
  const std::string whole = entry_of("whole");
  const std::string torn = entry_of("torn").substr(0, 14);
  const std::string holed = torn + std::string(5, '\0') + whole.substr(12);
  const auto read = [](const std::string& log) { return texts_of(OutputLogReader(true).add(0, log)); };
  CHECK(read(whole + torn) == std::vector{"whole"s});
  CHECK(read(std::string(100, '\0') + whole) == std::vector{"gap 100"s, "whole"s});
  CHECK(read(torn + whole) == std::vector{"gap 14"s, "whole"s});
  CHECK(read(holed + whole) == std::vector{"gap " + std::to_string(holed.size()), "whole"s});
  CHECK(texts_of(OutputLogReader(true).add(4096, whole)) == std::vector{"gap 4096"s, "whole"s});
  CHECK(texts_of(OutputLogReader(false).add(4096, whole.substr(3) + whole)) == std::vector{"whole"s});
}

TEST_CASE("only what has come back is stored, served and acknowledged") {
  Head head;
  const std::string earlier = entry_of("a long line of the head before\n", 2);
  head.output.on_replicated(1000, earlier.substr(0, 5));
  head.output.on_replicated(1005, earlier.substr(5));
  head.output.receive(Output{0, Stream::kOut, "mine\n", 1, 2});
  head.output.receive(JobEnded{Error{"failed"}});
  const std::string own = entry_of("mine\n", 2) + encode_entry({Kind::kError, 2, 0, "", "failed"});
  CHECK(head.handed == own);

  std::int64_t end = 1000 + std::ssize(earlier);
  head.output.on_replicated(end, earlier + earlier);
  end += 2 * std::ssize(earlier);
  head.run_until([&] { return head.output.file().is_settled(); });
  CHECK(head.read(end).bytes.empty());
  CHECK(head.taken == 0);
  CHECK_FALSE(head.is_flushed);

  head.output.on_replicated(end, own.substr(0, 9));
  head.output.on_replicated(end + 9, own.substr(9));
  CHECK(head.taken == 5);
  CHECK(head.read(end).bytes == own);
  head.run_until([&] { return head.is_flushed; });
  CHECK(head.file() == std::string(1000, '\0') + earlier + earlier + earlier + own);
}

TEST_CASE("a successor keeps what the file has, and one that is replaced waits for nothing") {
  Head head;
  const std::string first = entry_of("first\n");
  const std::string second = entry_of("second\n");
  head.scratch.write("job/output.log", first + second + second);
  head.output.receive(AttemptStarted{});
  head.output.on_replicated(std::ssize(first), second);
  head.run_until([&] { return head.output.file().is_settled(); });
  CHECK(head.read(0).bytes == first + second);

  head.output.receive(Output{0, Stream::kOut, "lost\n"});
  head.output.receive(JobEnded{});
  head.output.abandon();
  CHECK(head.taken == 5);
  CHECK(head.is_flushed);
  head.output.on_replicated(std::ssize(first + second), head.handed);
  head.output.receive(Exit{});
  CHECK(head.file() == first + second + second);
}

TEST_CASE("what the disk refuses is served from memory, and written once it can be") {
  Head head;
  head.scratch.write("job", "a file is in the folder's way");
  head.output.receive(AttemptStarted{});
  const std::string text(3 << 20, 'x');
  head.output.receive(Output{0, Stream::kOut, text});
  head.output.on_replicated(0, head.handed);
  head.run_until([&] { return head.taken == std::ssize(text); });
  CHECK(head.warnings.size() == 1);
  CHECK(head.read(0).bytes == head.handed.substr(0, kLargestLogPiece));

  unlink(head.folder.c_str());
  head.output.receive(Exit{});
  CHECK(head.file() == entry_of(text));
}

}  // namespace dlrun
