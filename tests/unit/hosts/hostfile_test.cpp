#include "hosts/hostfile.hpp"

#include "helpers.hpp"

namespace dlrun {
namespace {

std::string hostfile(std::string_view content) {
  const TemporaryFile file(content);
  return file.anonymous(show(read_hostfile(file.path())));
}

std::string option(const std::vector<std::string>& values) { return show(parse_host_option(values)); }

}  // namespace

TEST_CASE("every dialect and spelling gives the same hosts") {
  for (const char* content : {
           "b slots=2\na slots=3\n",
           "b:2\na:3\n",
           "b*2,a*3\n",
           "b*2, a*3,\n",
           "b\na\nb\na\na\n",
           "b\na:2\nB slots=1\na\n",
           "\"b\"\t\"slots=2\"\na slots=\"3\"\n",
           "b,slots=2,,\n,,,\n\"a\",,\"slots=3\"\n",
           "b:2\r\na:3\r\n\x1a",
           "b count=2\na cpu = 3",
           "\ufeff# GPUs\r\n\r\n  b\tSLOTS=2 \r\na\u00a0Slots\u00a0=\u202f3# spare\r\n",
           "b slots=2 // c slots=4\n/* d\n# e */ a /* f */ slots=3\n# /* g\n",
       }) {
    CAPTURE(std::string(content));
    CHECK(hostfile(content) == "b slots=2; a slots=3");
  }
}

TEST_CASE("hostfile lines carry ranges, logins and ceilings") {
  CHECK(hostfile("a\nb\n") == "a; b");
  CHECK(hostfile("n[08-09,11] slots=4\nm[1-2]:2") == "n08 slots=4; n09 slots=4; n11 slots=4; m1 slots=2; m2 slots=2");
  CHECK(hostfile("u@a port=2222\nb:2 user=v\nc User-Name=w") == "u@a port=2222; v@b slots=2; w@c");
  CHECK(hostfile("a slots=2 max-slots=8\nb max_slots=4") == "a slots=2 max=8; b slots=4 max=4");
  CHECK(hostfile("fd00::1 slots=2\n[fd00::2]:3\nfd00::3:4\n10.0.0.1:5") ==
        "fd00::1 slots=2; fd00::2 slots=3; fd00::3:4; 10.0.0.1 slots=5");
  CHECK(hostfile("rank slots=2") == "rank slots=2");
}

TEST_CASE("hosts remember where they were first named") {
  const TemporaryFile file("# GPUs\na\n\nb\na\n");
  const auto hosts = read_hostfile(file.path());
  REQUIRE(hosts);
  CHECK(hosts->source == "hostfile");
  CHECK(hosts->hosts.at(0).origin == file.path() + ":2");
  CHECK(hosts->hosts.at(1).origin == file.path() + ":4");
}

TEST_CASE("a bad hostfile line is named with its cause or its alternative") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"a binding=core", "remove it"},
      {"a sockets=2", "'sockets=' is not supported"},
      {"a:2 ifhn=a-ib", "--iface"},
      {"+n3 slots=2", "relative host '+n3'"},
      {"^a", "--exclude"},
      {"rank 0=a slot=1:0-2", "rankfile"},
      {"a slot=4", "unknown key 'slot='"},
      {"a 4", "unexpected '4'"},
      {"a b", "one host a line"},
      {"a,4", "'4' is a number, not a host"},
      {"slots=4", "expected a host"},
      {",slots=4", "expected a host"},
      {"\x1b[01;31ma\x1b[m", "colour codes"},
      {":4", "neither HOST nor HOST:N"},
      {"a:2:2", "neither HOST nor HOST:N"},
      {"a slots=0", "to leave a host out"},
      {"a slots=-1", "the count '-1'"},
      {"a slots=", "the count ''"},
      {"a:", "the count ''"},
      {"a*1.5", "the count '1.5'"},
      {"a:16385", "from 1 to 16384"},
      {"a:99999999999999999999", "from 1 to 16384"},
      {"a:2 slots=2", "the count is given twice"},
      {"a slots=2 cpu=2", "'cpu=2' repeats"},
      {"a port=1 port=2", "'port=2' repeats"},
      {"a user=u user=v", "'user=v' repeats"},
      {"u@a user=v", "the user is given twice"},
      {"a slots=4 max_slots=2", "a has 4 slots, but max_slots=2"},
      {"a port=65536", "the port '65536'"},
      {"-v", "starts with '-'"},
      {"a user=-v", "not a user name"},
      {"@a", "not a user name"},
      {"u@", "neither HOST nor HOST:N"},
      {"a;b", "contains ';'"},
      {"gpu\u20131", "character 4 is not ASCII"},
      {"n[1-3", "not closed"},
      {"/* a\nb", "not closed"},
      {"first port=2222", "another user or port at FILE:1"},
      {"first:16384", "add up to more than 16384"},
      {"n[1-65536]", "more than 65536 hosts"},
  };
  for (const auto& [line, part] : cases) {
    const std::string shown = hostfile("first\n" + line + "\n");
    check_error(shown, "error: FILE:2: ");
    check_error(shown, part);
  }
  check_error(hostfile("a max_slots=2\na max_slots=3"), "another max_slots at FILE:1");
  check_error(hostfile("a:2\na max_slots=2"), "FILE:2: a has 3 slots");
  check_error(hostfile("# sinfo\nHOSTNAMES\na"), "FILE:2: 'HOSTNAMES' looks like a heading");
  CHECK(hostfile("name slots=2\nnodes") == "name slots=2; nodes");
  check_error(hostfile("# none\n\n"), "hostfile 'FILE' names no host");
}

TEST_CASE("-H takes counts, ranges, users and IPv6 addresses") {
  CHECK(option({"a:4,b:4"}) == "a slots=4; b slots=4");
  CHECK(option({"n[01-02,7]"}) == "n01; n02; n7");
  CHECK(option({"u@n[1-2]:4, a"}) == "u@n1 slots=4; u@n2 slots=4; a");
  CHECK(option({"a,b", "a:2,"}) == "a slots=3; b");
  CHECK(option({"[::1]:2,u@[fe80::1%eth0],fd00::1"}) == "::1 slots=2; u@fe80::1%eth0; fd00::1");
  const auto hosts = parse_host_option({"a"});
  REQUIRE(hosts);
  CHECK(hosts->source == "hosts");
  CHECK(hosts->hosts.at(0).origin == "-H");
}

TEST_CASE("a bad -H is shown with its cause") {
  check_error(option({"a", "b:0"}), "-H 'b:0': the count '0'");
  check_error(option({"a", ""}), "names no host");
  check_error(option({}), "names no host");
  check_error(option({"/job/hostfile"}), "--hostfile");
  check_error(option({"[fd00::g]:2"}), "[fd00::1]:4");
  check_error(option({"u@-v"}), "starts with '-'");
  check_error(option(std::vector<std::string>(1025, "n[1-1024]")), "more than 1048576 times");
}

}  // namespace dlrun
