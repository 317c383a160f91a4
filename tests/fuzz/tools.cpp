// What other programs print when dlrun asks them: squeue, scontrol, dlrun-slurm-info and the stack tools.

#include "base/limits.hpp"
#include "base/text.hpp"
#include "features/stacks/stack_search.hpp"
#include "slurm/job_info.hpp"
#include "slurm/queue.hpp"
#include "target.hpp"

namespace dlrun::fuzz {
namespace {

bool run_squeue(std::string_view input) {
  const auto jobs = parse_queue(input);
  for (const auto& job : jobs) {
    DLRUN_EXPECT(parse_natural(job.number));
    for (const auto& text : {job.label, job.state, job.first_host, job.submit_host})
      DLRUN_EXPECT(printable(text) == text);
    DLRUN_EXPECT(job.time_limit.has_value() == job.time_left.has_value());
    DLRUN_EXPECT(job.time_limit.value_or(0) >= 0 && job.time_left.value_or(0) >= 0);
  }
  DLRUN_EXPECT(parse_queue("A site's | greeting\n" + std::string(input)).size() == jobs.size());
  return !jobs.empty();
}

bool run_slurm_info(std::string_view input) {
  const auto nodes = parse_job_info(input.starts_with("JobId=") ? job_info_from_scontrol(input, "7") : input);
  if (!nodes) return refused(nodes.error());
  for (const auto& [name, node] : *nodes) {
    DLRUN_EXPECT(node.gpu_count >= 0 && node.gpu_count <= kMaxWorkersPerNode);
    DLRUN_EXPECT(node.component >= 0 && node.end_time >= 0);
    // srun is given these beside its own request for GPUs.
    for (const auto resource : split(node.other_gres, ','))
      DLRUN_EXPECT(resource != "gpu" && !resource.starts_with("gpu:"));
  }
  return true;
}

bool run_stack_tools(std::string_view input) {
  constexpr std::size_t kMostFrames = 200;
  bool found = false;
  for (const auto parse : {parse_py_spy, parse_eu_stack, parse_gdb}) {
    const auto stack = parse(input);
    DLRUN_EXPECT(stack.size() <= kMostFrames);
    for (const auto& frame : stack) {
      DLRUN_EXPECT(!frame.function.empty() && frame.line >= 0);
      DLRUN_EXPECT(input.find(frame.file) != std::string_view::npos);
    }
    found |= !stack.empty();
  }
  return found;
}

}  // namespace

Targets tool_targets() {
  return {
      {"squeue",
       run_squeue,
       {"120|120_3|RUNNING|1|1|1-02:00:00|59:30|2|n1|head|4711|n[1-2]|\n",
        "7|7+1|RUNNING|0|0|UNLIMITED|UNLIMITED|1|head|head|12|n3|\n8|8|PENDING|1|0|5:00|INVALID|4|n/a|head|12||\n"}},
      {"slurm_info",
       run_slurm_info,
       {"n1\t0\t1800000000\tgpu:a100:2(IDX:0,2),nic:1(IDX:0)\tgres:gpu:2,gres/nic=1\n",
        "n1\t1\t0\tgpu(CNT:2)\t\nn1\t0\t0\t\t\n",
        "JobId=8 HetJobId=7 HetJobOffset=1\n StartTime=1 EndTime=9\n Nodes=n[1-2] GRES=gpu:2(IDX:0-1)\n"}},
      {"stack_tools",
       run_stack_tools,
       {"Thread 0x7F (idle): \"MainThread\"\n    main (train.py:31)\nThread 0x80\n    run (a.py:1)\n",
        "TID 9:\n#0  0x00007f3a main - /bin/train\n    train.c:31:3\n",
        "#0  pause () from /lib/libc.so.6\n#1  main (...) at train.c:31\n"}}};
}

}  // namespace dlrun::fuzz
