#include "slurm/job_info.hpp"

#include "support.hpp"

namespace dlrun {
namespace {

HostSet ask(const std::string& program, std::string& note) {
  const HostSet hosts{.source = "slurm", .hosts = {{.name = "n1"}, {.name = "n2"}}, .end_time = 5};
  return add_job_info(hosts, {{"SLURM_JOB_ID", "7"}, {"PATH", "/nonexistent"}}, program, note);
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
      {good_line + "exit 1", "scontrol is not on PATH"},
      {good_line + "exec /bin/sleep 600", "did not end"},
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

TEST_CASE("scontrol's words give the job's own nodes, whatever its name, and not those of its array's other tasks") {
  const std::string text =
      "A site's greeting\n"
      "JobId=7 ArrayJobId=7 ArrayTaskId=1 JobName=odd HetJobOffset=3\n"
      "   RunTime=00:00:00 TimeLimit=00:10:00 TimeMin=N/A\n"
      "   StartTime=300 EndTime=900 Deadline=N/A\n"
      "     Nodes=n[1-2] CPU_IDs=0,4 Mem=0 GRES=gpu:a100:4(IDX:0-3),nic:1(IDX:0)\n"
      "     Nodes=n3 CPU_IDs=0 Mem=0 GRES=\n"
      "   Comment=not Nodes=n5\n"
      "   TresPerNode=gres/nic:1\n\n"
      "JobId=8 ArrayJobId=7 ArrayTaskId=0 JobName=odd\n"
      "   RunTime=00:00:00 TimeLimit=UNLIMITED TimeMin=N/A\n"
      "   StartTime=300 EndTime=31536300 Deadline=N/A\n"
      "     Nodes=n4 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:0)\n";
  CHECK(job_info_from_scontrol(text, "7") ==
        "n1\t0\t900\tgpu:a100:4(IDX:0-3),nic:1(IDX:0)\tgres/nic:1\n"
        "n2\t0\t900\tgpu:a100:4(IDX:0-3),nic:1(IDX:0)\tgres/nic:1\n"
        "n3\t0\t900\t\tgres/nic:1\n");
  CHECK(job_info_from_scontrol(text, "8") == "n4\t0\t0\tgpu:1(IDX:0)\t\n");
}

}  // namespace
}  // namespace dlrun
