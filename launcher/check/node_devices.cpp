#include <unistd.h>

#include <algorithm>

#include "agent/preload_setup.hpp"
#include "agent/preparation.hpp"
#include "agent/python_environment.hpp"
#include "agent/python_probe.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "check/node_tests.hpp"
#include "devices/discovery.hpp"
#include "devices/drivers.hpp"
#include "devices/library.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kTimeForPython = 30 * kSecond;

// It imports none of the user's packages: an empty module stands in for each parent of the one that it looks for. A
// wheel of PyTorch brings its NCCL along, and conda puts one into the environment.
constexpr const char* kPythonQuestions = R"python(
import glob, os, sys
def find(pattern, folders=sys.path):
    return ([path for folder in folders if folder for path in glob.glob(os.path.join(folder, pattern))] + [""])[0]
def look_for(module):
    from importlib.util import find_spec, module_from_spec
    parts, verdict = module.split(".") + ["__main__"], "missing"
    for count in range(1, len(parts) + 1):
        spec = all(parts) and find_spec(".".join(parts[:count]))
        if not spec or spec.submodule_search_locations is None:
            return "found" if spec and count >= len(parts) - 1 else verdict
        sys.modules.setdefault(spec.name, module_from_spec(spec))
        if os.path.isfile(spec.origin or "") and b"__path__" in open(spec.origin, "rb").read():
            verdict = "unsure"
    return verdict
try:
    verdict = sys.argv[1] and look_for(sys.argv[1])
except Exception:
    verdict = "unsure"
print()
print(sys.version.split()[0])
print(os.path.basename(find("torch-[0-9]*-info"))[6:].rsplit(".", 1)[0])
print(find("nvidia/nccl/lib/libnccl.so.2") or find("lib/libnccl.so.2", [sys.prefix]))
print(verdict)
)python";

struct Questioning {
  PythonQuery query;
  Command command;
  std::string module;  // The one that the job runs, if any.
};

// For the job's own interpreter; without a program, for the one that a script would get.
std::optional<Questioning> prepare_questions(JobSpec job, Examined& answer) {
  const bool has_program = !job.program.name.empty();
  if (!has_program) job.program = {.name = "any", .is_module = true};
  job.streams.log_directory = job.torchrun.logs.directory = "";
  auto command = prepare_node(job, kTheNode);
  if (!command) {
    // With a program, the test of the files tells of this.
    if (!has_program && !job.user.python_folder.empty() && check_directory(job.directory, X_OK) == 0)
      answer.complaints.push_back({Subject::kPython, command.error(), false});
    return std::nullopt;
  }
  if (std::string remark = remark_on_python(job, *command); !remark.empty())
    answer.complaints.push_back({Subject::kPython, {std::move(remark), "put it on a shared file system"}, false});
  auto python = python_command_of(job, *command);
  auto query = make_python_query(job, *command);
  if (!python || !query) return std::nullopt;
  const std::string module = has_program ? python->module : "";
  command->path = python->interpreter.front();
  command->arguments = std::move(python->interpreter);
  command->arguments.insert(command->arguments.end(), {"-c", kPythonQuestions, module});
  return Questioning{std::move(*query), std::move(*command), module};
}

void examine_python(const JobSpec& job, Examined& answer) {
  const auto python = prepare_questions(job, answer);
  if (!python) return;
  const auto said = capture_output(python->command, kTimeForPython);
  const auto lines = split(said ? std::string_view(*said) : "", '\n');
  if (lines.size() < 6) {
    const Error error{
        said ? format("{} does not answer as Python does", quote(python->command.path)) : said.error().message,
        "run it on the node; its environment may be broken, or built for another system"};
    return answer.complaints.push_back({Subject::kPython, error, !job.program.name.empty()});
  }
  if (const auto listed = capture_output(python->query.command, kTimeForPython))
    answer.python = python->query.read_answer(*listed).value_or(PythonInstallation());
  const auto last = lines.end() - 5;  // Its start-up may print.
  answer.versions.python = printable(last[0]);
  answer.versions.torch = printable(last[1]);
  answer.text = last[2];
  if (last[3] != "missing" && last[3] != "unsure") return;
  const Error error{
      format("{} on the node finds no module {} to run{}", quote(python->command.path), quote(python->module),
             last[3] == "unsure" ? ", unless importing its package adds it" : ""),
      "check the name and PYTHONPATH, and that it is installed on every node; a package needs a __main__.py"};
  answer.complaints.push_back({Subject::kProgram, error, last[3] == "missing"});
}

void examine_nccl(Examined& answer) {
  if (answer.text.empty()) answer.text = "libnccl.so.2";
  int code = 0;
  if (Library(answer.text.c_str()).call("ncclGetVersion", &code) != 0) return answer.text.clear();
  const int major = code < 10000 ? 1000 : 10000;
  answer.versions.nccl = format("{}.{}.{}", code / major, code % major / 100, code % 100);
}

void examine_load(const Machine& machine, Examined& answer) {
  const NvidiaState state = ask_nvml_state();
  answer.versions.driver = printable(state.driver);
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
