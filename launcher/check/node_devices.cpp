#include <unistd.h>

#include <algorithm>

#include "agent/preload_setup.hpp"
#include "agent/preparation.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "check/node_tests.hpp"
#include "devices/discovery.hpp"
#include "devices/drivers.hpp"
#include "devices/library.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kTimeForPython = 30 * kSecond;

// It imports no package. A wheel of PyTorch brings its NCCL along, and conda puts one into the environment.
constexpr const char* kPythonQuestions = R"(
import glob, os, sys
def find(pattern, folders=sys.path):
    return ([path for folder in folders if folder for path in glob.glob(os.path.join(folder, pattern))] + [""])[0]
print()
print(sys.version.split()[0])
print(os.path.basename(find("torch-[0-9]*-info"))[6:].rsplit(".", 1)[0])
print(find("nvidia/nccl/lib/libnccl.so.2") or find("lib/libnccl.so.2", [sys.prefix]))
)";

// The job's own interpreter; without a program, the one that a script would get.
std::optional<Command> find_python(JobSpec job) {
  if (job.program.name.empty()) job.program = {.name = "any", .is_module = true};
  job.streams.log_directory = job.torchrun.logs.directory = "";
  auto command = prepare_node(job, kTheNode);
  auto python = command ? python_command_of(job, *command) : std::nullopt;
  if (!python) return std::nullopt;
  command->path = python->interpreter.front();
  command->arguments = std::move(python->interpreter);
  return std::move(*command);
}

void examine_python(const JobSpec& job, Examined& answer) {
  auto python = find_python(job);
  if (!python) return;
  python->arguments.insert(python->arguments.end(), {"-c", kPythonQuestions});
  const auto said = capture_output(*python, kTimeForPython);
  const auto lines = split(said ? std::string_view(*said) : "", '\n');
  if (lines.size() < 5) {
    const Error error{said ? format("{} does not answer as Python does", quote(python->path)) : said.error().message,
                      "run it on the node; its environment may be broken, or built for another system"};
    return answer.complaints.push_back({Subject::kPython, error, !job.program.name.empty()});
  }
  const auto last = lines.end() - 4;  // Its start-up may print.
  answer.facts.python = printable(last[0]);
  answer.facts.torch = printable(last[1]);
  answer.text = last[2];
}

void examine_nccl(Examined& answer) {
  if (answer.text.empty()) answer.text = "libnccl.so.2";
  int code = 0;
  if (Library(answer.text.c_str()).call("ncclGetVersion", &code) != 0) return answer.text.clear();
  const int major = code < 10000 ? 1000 : 10000;
  answer.facts.nccl = format("{}.{}.{}", code / major, code % major / 100, code % 100);
}

void examine_load(const Machine& machine, Examined& answer) {
  const NvidiaState state = ask_nvml_state();
  answer.facts.driver = printable(state.driver);
  for (const Gpu& gpu : machine.gpus) {
    const auto load = std::find_if(state.loads.begin(), state.loads.end(), [&](auto& it) { return it.bus == gpu.bus; });
    if (load == state.loads.end() || gpu.id.starts_with("MIG-")) continue;
    // Processes in other containers may not be listed, and the driver itself keeps some memory.
    const bool is_full = load->used_bytes > std::max(load->total_bytes / 10, std::int64_t{3} << 29U);
    if (!is_full && load->processes == 0) continue;
    const std::string users =
        load->processes == 0 ? "" : format(" by {} process{}", load->processes, load->processes == 1 ? "" : "es");
    const Error error{format("GPU {} is in use{}: {} of {}", printable(gpu.id), users, describe_bytes(load->used_bytes),
                             describe_bytes(load->total_bytes)),
                      "nvidia-smi on the node shows by whom; end what is yours, or leave the node out with --exclude"};
    answer.complaints.push_back({Subject::kBusyGpus, error, is_full});
  }
}

}  // namespace

Examined examine_devices(const JobSpec& job) {
  Examined answer;
  examine_python(job, answer);
  const bool wants_cores = job.binding.cpus.value_or(CpuBind::kNone) != CpuBind::kNone;
  auto machine = wants_cores || may_have_gpus(current_environment()) ? discover_machine({wants_cores}) : Machine();
  if (!machine) {
    answer.complaints.push_back({Subject::kGpus, machine.error()});
    return answer;
  }
  for (auto& note : std::exchange(machine->notes, {}))
    answer.complaints.push_back({Subject::kGpus, {std::move(note), "compare with nvidia-smi on the node"}, false});
  if (!machine->gpus.empty() && machine->mask_variable == kCudaMask) {
    examine_load(*machine, answer);
    examine_nccl(answer);
  }
  answer.machine = std::move(*machine);
  return answer;
}

}  // namespace dlrun
