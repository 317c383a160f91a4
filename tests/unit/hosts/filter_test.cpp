#include "hosts/filter.hpp"

#include "helpers.hpp"
#include "hosts/hostfile.hpp"

namespace dlrun {
namespace {

using Values = std::vector<std::string>;

std::string filtered(const std::string& hosts, const Values& includes, const Values& excludes) {
  return show(filter_hosts(*parse_host_option({hosts}), includes, excludes));
}

}  // namespace

TEST_CASE("--include picks hosts and devices, in the source's order") {
  CHECK(filtered("a,b,c", {}, {}) == "a; b; c");
  CHECK(filtered("a,b,c", {"c@a:3,1,1"}, {}) == "a +1 +3; c");
  CHECK(filtered("a,b,c", {"C,a"}, {}) == "a; c");
  CHECK(filtered("a,b,c", {"a:0,2-3,b:1", "b:0"}, {}) == "a +0 +2 +3; b +0 +1");
  CHECK(filtered("a,b", {"a:0@a"}, {}) == "a");
  CHECK(filtered("n[1-4]", {"n[1,3]:0,1"}, {}) == "n1 +0 +1; n3 +0 +1");
  CHECK(filtered("::1,::2,10.0.0.1", {"[::1]:0,10.0.0.1@::2"}, {}) == "::1 +0; ::2; 10.0.0.1");
  CHECK(filtered("a:2", {"a:4,5"}, {}) == "a slots=2 +4 +5");
}

TEST_CASE("--exclude drops hosts, and those that it empties") {
  CHECK(filtered("n[1-4]", {}, {"n[1-2]", "n4"}) == "n3");
  CHECK(filtered("a:2,b:2,c", {}, {"a:0,1@b:1@c:0"}) == "b slots=2 -1; c -0");
  CHECK(filtered("a,b", {}, {""}) == "a; b");
}

TEST_CASE("--exclude applies after --include") {
  CHECK(filtered("n[1-4]", {"n[1-3]"}, {"n2,n4"}) == "n1; n3");
  CHECK(filtered("a:2,b", {"a:4,5@b:0"}, {"a:5@b:0,1"}) == "a slots=2 +4 +5 -5");
}

TEST_CASE("a scheduler's GPUs bound the devices, and its tasks do not") {
  const HostSet hosts{.source = "slurm",
                      .hosts = {{.name = "a", .tasks = 1, .gpu_count = 2}, {.name = "b", .tasks = 1}},
                      .end_time = 9};
  const auto left = filter_hosts(hosts, {}, {"a:0,1@b:0"});
  REQUIRE(show(left) == "b tasks=1 -0");
  CHECK(left->source == "slurm");
  CHECK(left->end_time == 9);
  check_error(show(filter_hosts(hosts, {"a:2"}, {})), "--include: a has no device 2");
}

TEST_CASE("a filter that cannot be honoured is an error") {
  check_error(filtered("a,b", {"a@c"}, {}), "--include 'a@c': 'c' is not one of the job's hosts (they are a, b)");
  check_error(filtered("a,b", {}, {"c"}), "--exclude 'c'");
  check_error(filtered("a,b", {"a,0"}, {}), "'0' is not one of the job's hosts");
  check_error(filtered("a,b", {""}, {}), "--include names no host");
  check_error(filtered("a:4", {}, {"a:4"}), "a has no device 4");
  check_error(filtered("a:1,b", {}, {"a:0@b"}), "leaves no host");
  for (const char* value : {"a:", "a:x", "a:-1", "a:2-1", "a:0,1-", "a:1-2-3", "a:0-99999999"}) {
    check_error(filtered("a", {value}, {}), "is not a device number");
  }
  check_error(show(filter_hosts({.source = "slurm", .hosts = {{}, {}}}, {}, {"a"})), "--slurm-arg=--exclude");
}

}  // namespace dlrun
