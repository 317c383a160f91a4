#include "head/journal.hpp"

#include <doctest/doctest.h>

#include <thread>

#include "record/events.hpp"
#include "record/folders.hpp"
#include "scratch.hpp"

namespace dlrun {
namespace {

// One flush gives up on a machine that is very busy.
void await_on_disk(Journal& journal) {
  const Record record{"", journal.folder()};
  for (int tries = 0; tries < 3000 && record.read_journal() != journal.text(); ++tries) {
    journal.flush();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  REQUIRE(record.read_journal() == journal.text());
}

TEST_CASE("a successor goes on with the journal, and what the former head still writes is lost") {
  const Scratch state;
  setenv("XDG_STATE_HOME", state.path().c_str(), 1);
  const JobSettings settings{.job = {.id = "abc"}};
  Journal first(settings, "");
  first.set_attempt(3);
  first.add("attempt");
  await_on_disk(first);

  // Its clock is far behind, and the text that it has got ends in the middle of a line.
  const std::string late = as_line({read_events(first.text()).back().time + kHour, "alive", 3});
  Journal second(settings, first.text() + late + late.substr(0, 20));
  second.add_head("n2", Journal::HeadChange::kTookOver, 1500);
  CHECK(second.folder() == first.folder());
  await_on_disk(second);
  CHECK(second.text().starts_with(first.text() + late));
  const Event head = read_events(second.text().substr(first.text().size() + late.size())).at(0);
  CHECK(head.attempt == 3);
  CHECK(head.time >= read_events(late).at(0).time);
  CHECK(head.fields == Json{{"host", "n2"}, {"reason", "took_over"}, {"unnoticed", 1.5}});

  first.add("message");
  first.flush();
  const std::string before = first.text();
  first.abandon();
  first.add("end");
  first.flush();
  CHECK(first.text() == before);
  CHECK(Record{"", second.folder()}.read_journal() == second.text());
}

}  // namespace
}  // namespace dlrun
