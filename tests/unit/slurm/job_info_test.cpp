#include "slurm/job_info.hpp"

#include "support.hpp"

namespace dlrun {
namespace {

HostSet ask(const std::string& program, std::string& note) {
  const HostSet hosts{.source = "slurm", .hosts = {{.name = "n1"}, {.name = "n2"}}, .end_time = 5};
  return add_job_info(hosts, {{"SLURM_JOB_ID", "7"}, {"PATH", "/usr/bin:/bin"}}, program, note);
}

HostSet answered_with(const std::string& lines) {
  const Script program("dlrun-slurm-info", "[ \"$1\" = 7 ] && printf '" + lines + "'");
  std::string note;
  HostSet hosts = ask(program.path(), note);
  CHECK(note == "");
  return hosts;
}

TEST_CASE("GPUs of every type add up, and other resources do not") {
  const std::vector<std::pair<std::string, std::optional<int>>> cases = {
      {"gpu:4(IDX:0-3)", 4},
      {"gpu:a100:2(IDX:0,2),gpu:1g.5gb:1(IDX:3)", 3},
      {"nic:1(IDX:0),gpu:2(IDX:0-1),gpu_memory(CNT:8000)", 2},
      {"gpu:t4(CNT:2)", 2},
      {"shard:2(2/4,0/4)", std::nullopt},
      {"", std::nullopt},
  };
  for (const auto& item : cases) {
    CAPTURE(item.first);
    CHECK(answered_with("n1\t0\t0\t" + item.first + "\t\n").hosts[0].gpu_count == item.second);
  }
}

TEST_CASE("other resources are put as --gres takes them") {
  for (const std::string request : {"gres:gpu:4,gres:nic:1", "gres/gpu:a100:4,gres/nic:1", "gres/nic=1,gres/gpu=4"}) {
    CHECK(answered_with("n1\t0\t0\t\t" + request + "\n").hosts[0].other_gres == "nic:1");
  }
}

TEST_CASE("a shared node belongs to its first component, and the job ends with the first to end") {
  const auto hosts = answered_with(
      "n1\t1\t900\tgpu:1(IDX:3)\t\n"
      "n2\t1\t900\tgpu:4(IDX:0-3)\t\n"
      "n1\t0\t950\tgpu:2(IDX:0-1)\t\n");
  CHECK(hosts.hosts[0].component == 0);
  CHECK(hosts.hosts[0].gpu_count == 2);
  CHECK(hosts.hosts[1].component == 1);
  CHECK(hosts.hosts[1].gpu_count == 4);
  CHECK(hosts.end_time == 900);
}

TEST_CASE("a program that fails, stalls or prints nonsense changes nothing") {
  const std::string good_line = "printf 'n1\t1\t9\tgpu:2(IDX:0-1)\t\n'; ";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {good_line + "exit 1", "failed"},
      {good_line + "exec sleep 600", "did not end"},
      {good_line + "echo n2", "cannot read"},
      {good_line + "printf 'n2\t0\t0\tgpu:many(IDX:0)\t\n'", "cannot read"},
      {"true", "no node"},
  };
  for (const auto& item : cases) {
    CAPTURE(item.first);
    const Script program("dlrun-slurm-info", item.first);
    std::string note;
    const auto hosts = ask(program.path(), note);
    CHECK(contains(note, item.second));
    CHECK(!hosts.hosts[0].gpu_count);
    CHECK(hosts.end_time == 5);
  }
}

TEST_CASE("a missing program is named") {
  std::string note;
  CHECK(ask("/nonexistent/dlrun-slurm-info", note).hosts.size() == 2);
  CHECK(contains(note, "/nonexistent/dlrun-slurm-info"));
}

}  // namespace
}  // namespace dlrun
