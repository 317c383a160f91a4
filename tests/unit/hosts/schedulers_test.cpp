#include "hosts/schedulers.hpp"
#include "helpers.hpp"

namespace dlrun {
namespace {

using Source = Result<std::optional<HostSet>> (*)(const Environment&);

std::string found(Source source, const Environment& environment) {
  const auto result = source(environment);
  if (!result) return show(result.error());
  const auto& hosts = *result;
  return hosts ? format("{}: {}", hosts->source, show(*hosts)) : "absent";
}

std::string found_in_file(Source source, const std::string& variable, std::string_view content) {
  const TemporaryFile file(content);
  return file.anonymous(found(source, {{variable, file.path()}}));
}

}  // namespace

TEST_CASE("outside a scheduler's job there are no hosts") {
  for (const Source source : {pbs_hosts, lsf_hosts, sge_hosts}) {
    CHECK(found(source, {}) == "absent");
    CHECK(found(source, {{"PBS_NODEFILE", ""}, {"LSB_MCPU_HOSTS", ""}, {"PE_HOSTFILE", ""}}) == "absent");
  }
}

TEST_CASE("PBS repeats a host for each task") {
  CHECK(found_in_file(pbs_hosts, "PBS_NODEFILE", "b\na\nb\n\n") == "pbs: b tasks=2; a tasks=1");
  CHECK(found_in_file(pbs_hosts, "COBALT_NODEFILE", "a") == "pbs: a tasks=1");
  check_error(found_in_file(pbs_hosts, "PBS_NODEFILE", "a\n-v\n"), "FILE:2: '-v' is not a host name");
  check_error(found_in_file(pbs_hosts, "PBS_NODEFILE", "\n"), "names no host");
  check_error(found(pbs_hosts, {{"PBS_NODEFILE", TemporaryFile("").path() + ".gone"}}), "comes from PBS_NODEFILE");
}

TEST_CASE("LSF gives its hosts in three forms") {
  CHECK(found(lsf_hosts, {{"LSB_MCPU_HOSTS", "b 4 a 1 b 2 "}, {"LSB_HOSTS", "c"}}) == "lsf: b tasks=6; a tasks=1");
  CHECK(found(lsf_hosts, {{"LSB_HOSTS", "b b a"}}) == "lsf: b tasks=2; a tasks=1");
  CHECK(found_in_file(lsf_hosts, "LSB_DJOB_HOSTFILE", "b\nb\na\n") == "lsf: b tasks=2; a tasks=1");
  for (const char* value : {"a 4 b", "a 0", "a b", "-v 1", " "}) {
    check_error(found(lsf_hosts, {{"LSB_MCPU_HOSTS", value}}), "error: LSB_MCPU_HOSTS: ");
  }
}

TEST_CASE("LSF's launch node is dropped only where there is one") {
  CHECK(found(lsf_hosts, {{"LSB_MCPU_HOSTS", "batch 1 a 42"}, {"CSM_ALLOCATION_ID", "7"}}) == "lsf: a tasks=42");
  CHECK(found(lsf_hosts, {{"LSB_MCPU_HOSTS", "b 1 a 42"}}) == "lsf: b tasks=1; a tasks=42");
  CHECK(found(lsf_hosts, {{"LSB_MCPU_HOSTS", "b 2 a 2"}, {"CSM_ALLOCATION_ID", "7"}}) == "lsf: b tasks=2; a tasks=2");
  CHECK(found(lsf_hosts, {{"LSB_MCPU_HOSTS", "a 1"}, {"CSM_ALLOCATION_ID", "7"}}) == "lsf: a tasks=1");
}

TEST_CASE("Grid Engine's slots add up across queues") {
  CHECK(found_in_file(sge_hosts, "PE_HOSTFILE", "b 4 all.q@b UNDEFINED\na 2 all.q@a 0,0:0,1\nb 1 gpu.q@b <NULL>\n") ==
        "sge: b tasks=5; a tasks=2");
  check_error(found_in_file(sge_hosts, "PE_HOSTFILE", "a 1 q\nb\n"), "FILE:2: expected a host and a count");
  check_error(found_in_file(sge_hosts, "PE_HOSTFILE", "a x q\n"), "FILE:1: the count 'x'");
}

}  // namespace dlrun
