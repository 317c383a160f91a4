#include "services/pmi.hpp"

#include <doctest/doctest.h>

namespace dlrun {
namespace {

std::string ask(KeySpace& keys, const std::string& line) {
  return keys.answer(PmiLine::parse(line).value()).value_or("unknown");
}

TEST_CASE("a line is words, and its value may hold spaces") {
  const auto line = PmiLine::parse("cmd=put  stray key=a=b value=x y=z").value();
  CHECK(line.command() == "put");
  CHECK(line["key"] == "a=b");
  CHECK(line["value"] == "x y=z");
  CHECK(line["y"].empty());
  CHECK(!PmiLine::parse(""));
  CHECK(!PmiLine::parse("GET / cmd=init"));
}

TEST_CASE("only whole lines are taken") {
  std::string buffer = "one\ntw";
  CHECK(take_line(buffer) == "one");
  CHECK(!take_line(buffer));
  CHECK(buffer == "tw");
}

TEST_CASE("the mapping joins neighbours of one size") {
  CHECK(process_mapping({4}) == "(vector,(0,1,4))");
  CHECK(process_mapping({8, 8, 2, 8}) == "(vector,(0,2,8),(2,1,2),(3,1,8))");
}

TEST_CASE("a mapping that no client has room for is left out") {
  std::vector<int> workers(400);
  for (std::size_t node = 0; node < workers.size(); ++node) workers[node] = node % 2 == 0 ? 1 : 2;
  KeySpace keys("job", workers);
  CHECK(ask(keys, "cmd=get key=PMI_process_mapping").starts_with("cmd=get_result rc=-1"));
  CHECK(ask(keys, "cmd=get_universe_size") == "cmd=universe_size size=600 rc=0\n");
}

TEST_CASE("a segment has the name that MPICH 5.0.2 gave it") {
  CHECK(mpich_segments("dlrun-b116cf2e33bb-0", 1).front() == "/dev/shm/mpich_shm_ebd51150_1");
}

TEST_CASE("values reach another node as news, once") {
  KeySpace here("job", {1, 1});
  KeySpace there("job", {1, 1});
  ask(here, "cmd=put key=card value=old");
  ask(here, "cmd=put key=card value=two words");
  CHECK(ask(there, "cmd=get key=card").starts_with("cmd=get_result rc=-1"));
  there.learn(here.take_news());
  CHECK(ask(there, "cmd=get key=card") == "cmd=get_result rc=0 msg=success value=two words\n");
  CHECK(here.take_news().empty());
}

TEST_CASE("what it cannot do is refused") {
  KeySpace keys("job", {1});
  CHECK(ask(keys, "cmd=put key=k value=" + std::string(2000, 'v')).starts_with("cmd=put_result rc=-1"));
  CHECK(ask(keys, "cmd=init pmi_version=2").ends_with("rc=-1\n"));
  CHECK(ask(keys, "cmd=lookup_name service=s").starts_with("cmd=lookup_result info=no rc=1"));
  CHECK(ask(keys, "mcmd=spawn") == "unknown");
}

}  // namespace
}  // namespace dlrun
