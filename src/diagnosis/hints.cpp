#include "diagnosis/hints.hpp"

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

// The lines that tell of the failure. Without an exception, those before the last few may be about anything.
class ErrorText {
 public:
  explicit ErrorText(const Symptom& symptom) {
    const std::ptrdiff_t count = std::ssize(symptom.lines);
    const std::ptrdiff_t used = symptom.kind == Symptom::Kind::kNone ? std::min<std::ptrdiff_t>(count, 3) : count;
    text_ = join({symptom.lines.end() - used, symptom.lines.end()}, "\n");
  }

  bool has(std::string_view sign) const { return text_.find(sign) != std::string::npos; }

 private:
  std::string text_;
};

// What the dying process had mapped is free again, so "small" counts too, as a container's 64 MiB is.
bool is_short(const SharedMemory& memory) {
  constexpr std::int64_t kLittle = std::int64_t{128} << 20;
  return memory.total > 0 && memory.free < std::max(memory.total / 20, kLittle);
}

std::string shared_memory_hint(const SharedMemory& memory) {
  const std::string room =
      memory.total > 0 ? format(" ({} of {} free now)", describe_bytes(memory.free), describe_bytes(memory.total)) : "";
  return format(
      "/dev/shm has too little room{}; enlarge it, as with docker's --shm-size, or use fewer data loader processes",
      room);
}

std::string lightning_hint(const Plan& plan) {
  const int workers = plan.nodes.front().workers;
  if (std::ranges::any_of(plan.nodes, [&](const NodePlan& node) { return node.workers != workers; }))
    return "Lightning needs the same number of ranks on every node; choose one with --nproc-per-node";
  return format("for this job, Lightning's Trainer or Fabric needs num_nodes={} and devices={}", plan.nodes.size(),
                workers);
}

// argparse names the option that it lacks, or the one that it does not know.
std::string local_rank_hint(const ErrorText& said) {
  if (said.has("required: --local_rank")) return "the script expects --local_rank; give --local-rank-arg=underscore";
  if (said.has("required: --local-rank"))
    return "the script expects --local-rank; give --local-rank-arg, with no value";
  if (!said.has("unrecognized arguments:") && !said.has("not used by the HfArgumentParser")) return "";
  if (said.has("--local-rank="))
    return "if the script takes --local_rank, give --local-rank-arg=underscore; if it reads LOCAL_RANK, add --use-env "
           "or drop --local-rank-arg";
  if (said.has("--local_rank="))
    return "if the script takes --local-rank, give --local-rank-arg with no value; if it reads LOCAL_RANK, drop that "
           "flag";
  return "";
}

}  // namespace

bool lacks_shared_memory(const Symptom& symptom) {
  const ErrorText said(symptom);
  const SharedMemory& memory = symptom.shared_memory;
  if (said.has("out of shared memory") || said.has("insufficient shared memory")) return true;
  if (said.has("Bus error")) return is_short(memory);
  if (!said.has("No space left on device")) return false;
  if (said.has("/dev/shm") || said.has("shared memory") || said.has("file </torch_")) return true;
  const bool names_file = said.has("No space left on device: ");
  return !names_file && memory.total > 0 && memory.free < memory.total / 100;
}

std::string hint_for(const Symptom& symptom, const Plan& plan) {
  const ErrorText said(symptom);
  const bool has_nodes = plan.nodes.size() > 1;
  const bool has_ranks = plan.world_size > 1;
  if (lacks_shared_memory(symptom)) return shared_memory_hint(symptom.shared_memory);
  if (said.has("in Lightning, but the") || said.has("MisconfigurationException: You requested gpu"))
    return lightning_hint(plan);
  if (said.has("CUDA out of memory"))
    return "lower the batch size, and see with nvidia-smi whether another process holds that GPU";
  if (said.has("invalid device ordinal")) {
    return has_nodes ? "the script picks a GPU that the node lacks; use LOCAL_RANK, not RANK"
                     : "the script picks a GPU that the node lacks; are there more ranks than GPUs?";
  }
  if (said.has("Duplicate GPU detected") || said.has("Multiple Ranks are using the same GPU"))
    return "two ranks use one GPU; call torch.cuda.set_device(LOCAL_RANK) first";
  if (said.has("uncorrectable ECC error"))
    return "that GPU is faulty; leave its node out with --exclude, and tell your administrator";
  if (said.has("No module named 'dlrun'"))
    return "a script has replaced PYTHONPATH, or Python ignores it; set it as PYTHONPATH=DIR:$PYTHONPATH";
  if (said.has("ModuleNotFoundError")) {
    return has_nodes ? "check that this node has the same Python environment, and that it is active"
                     : "check that the Python environment with that module is active";
  }
  if (has_nodes && said.has("Can't find a valid checkpoint"))
    return "on nodes that share no disk, only the one that had rank 0 has a whole checkpoint; copy it from there";
  if (said.has("ddress already in use"))
    return "the script listens on a port that another rank, another job or dlrun's store has; let it pick a free one";
  if (said.has("No space left on device")) return "a file system is full; df -h and df -i show which";
  if (said.has("Too many open files")) return "raise ulimit -n before you start dlrun";
  if (has_ranks && said.has("FileExistsError"))
    return "if every rank makes this path, pass exist_ok=True, or leave it to the writer";
  if (has_ranks && said.has("' -> '") && (said.has("No such file") || said.has("Directory not empty")))
    return "if every rank renames this file, leave it to the writer, or use job.publish";
  return local_rank_hint(said);
}

std::optional<std::string> hint_in_container(const std::vector<std::string>& lines) {
  const ErrorText said(Symptom{.lines = lines});
  if (said.has("Read-only file system"))
    return "the container is read-only, but for your home and the working and output directories; --mount adds a "
           "folder";
  if (said.has("No such file or directory: '/"))
    return "if the host has that path, show it in the container with --mount";
  if (said.has("ModuleNotFoundError") && !said.has("named 'dlrun'"))
    return "the workers run the image's Python; add the module to the image, or give --setup 'pip install --user NAME'";
  return std::nullopt;
}

std::string hint_for(const Exited& exited, const Plan& plan) {
  const Symptom& symptom = exited.symptom;
  if (exited.out_of_memory) return "ask for more memory (--mem), or use fewer data loader processes";
  if (exited.signal == SIGKILL && !symptom.is_raised) return "dlrun did not send that signal";
  if (auto known = hint_for(symptom, plan); !known.empty()) return known;
  if (exited.signal == SIGBUS && is_short(symptom.shared_memory)) return shared_memory_hint(symptom.shared_memory);
  if (exited.signal == SIGILL) return "a library may be built for a newer processor than this node has";
  if (exited.signal == SIGSEGV && symptom.lines.empty())
    return "if the rank is Python, -x PYTHONFAULTHANDLER=1 makes it say where";
  return "";
}

}  // namespace dlrun
