#include "check/results.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "base/text.hpp"
#include "check/node_tests.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kWidestNodeList = 24;

std::string nodes_of(const CheckResults::Finding& finding, const std::vector<CheckedNode>& nodes) {
  std::vector<std::string> names;
  names.reserve(finding.agents.size());
  for (const int agent : finding.agents) names.push_back(nodes.at(agent).name);
  return printable(join(names, ","));  // As --exclude takes them.
}

}  // namespace

void CheckResults::add(const Complaint& complaint, std::optional<int> agent) {
  const Level level = complaint.is_fatal ? Level::kFailed : Level::kWarning;
  auto& agents = agents_[{complaint.subject, level, complaint.error.message, complaint.error.hint}];
  if (agent) agents.insert(*agent);
}

void CheckResults::conclude(Subject subject, Level level, std::string text) {
  const auto first = agents_.lower_bound({subject, Level::kFailed, "", ""});
  if (first == agents_.end() || std::get<Subject>(first->first) != subject)
    agents_[{subject, level, std::move(text), ""}];
}

bool CheckResults::has_failed(Subject subject, int agent) const {
  const auto first = agents_.lower_bound({subject, Level::kFailed, "", ""});
  const auto end = agents_.lower_bound({subject, Level::kWarning, "", ""});
  return std::any_of(first, end, [agent](const auto& entry) { return entry.second.contains(agent); });
}

std::int64_t CheckResults::count(Level level) const {
  return std::count_if(agents_.begin(), agents_.end(),
                       [&](auto& entry) { return std::get<Level>(entry.first) == level; });
}

std::vector<CheckResults::Finding> CheckResults::findings() const {
  std::vector<Finding> all;
  for (const auto& [key, agents] : agents_) {
    const auto& [subject, level, text, advice] = key;
    all.push_back({subject, level, text, advice, {agents.begin(), agents.end()}});
  }
  std::stable_sort(all.begin(), all.end(), [](const Finding& left, const Finding& right) {
    return std::tie(left.subject, left.level, left.agents) < std::tie(right.subject, right.level, right.agents);
  });
  return all;
}

std::string name_of(Subject subject) {
  constexpr std::array kNames{"reach",   "setup",  "network", "gpus",    "busy-gpus", "driver", "nccl",  "python",
                              "program", "output", "shm",     "memlock", "nofile",    "clock",  "ranks", "all-reduce"};
  return kNames.at(static_cast<std::size_t>(subject));
}

std::string name_of(CheckResults::Level level) {
  return std::array{"failed", "warning", "ok", "skipped"}.at(static_cast<std::size_t>(level));
}

std::string results_as_table(const CheckResults& results, const std::vector<CheckedNode>& nodes) {
  const auto findings = results.findings();
  std::size_t width = std::string_view("NODES").size();
  for (const auto& finding : findings) {
    const std::size_t size = nodes_of(finding, nodes).size();
    width = std::max(width, size <= kWidestNodeList ? size : count_of(std::ssize(finding.agents), "node").size());
  }
  std::string table;
  const auto add_row = [&](std::string_view check, std::string_view result, std::string_view where,
                           std::string_view text) {
    table += format("{:10}  {:7}  {:{}}  {}\n", check, result, where, width, text);
  };
  add_row("CHECK", "RESULT", "NODES", "FINDING");
  for (const auto& finding : findings) {
    const std::string names = nodes_of(finding, nodes);
    const bool fits = names.size() <= kWidestNodeList;
    const auto lines = split(finding.text, '\n');
    add_row(name_of(finding.subject), finding.level == CheckResults::Level::kFailed ? "FAILED" : name_of(finding.level),
            names.empty() ? "-"
            : fits        ? names
                          : count_of(std::ssize(finding.agents), "node"),
            printable(lines.front()));
    for (auto line = lines.begin() + 1; line != lines.end(); ++line) add_row("", "", "", printable(*line));
    if (!fits) add_row("", "", "", "nodes: " + names);
    if (!finding.advice.empty()) add_row("", "", "", "advice: " + printable(finding.advice));
  }
  return table;
}

namespace {

using Json = nlohmann::json;

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json or_null(std::int64_t number) { return number < 0 ? Json() : Json(number); }

Json as_json(const CheckedNode& node) {
  Json json = Json::object();
  json["host"] = node.name;
  json["reached"] = !node.is_gone;
  json["gpus"] = node.machine ? Json(node.machine->gpu_ids()) : Json();
  json["driver"] = or_null(node.versions.driver);
  json["nccl"] = or_null(node.versions.nccl);
  json["python"] = or_null(node.versions.python);
  json["torch"] = or_null(node.versions.torch);
  json["output_free_bytes"] = or_null(node.files.output_bytes);
  json["shm_free_bytes"] = or_null(node.files.shared_memory_bytes);
  json["memlock_bytes"] = or_null(node.files.lockable_bytes);
  json["nofile"] = or_null(node.files.descriptors);
  json["clock_skew_ms"] = node.skew ? Json(*node.skew) : Json();
  return json;
}

}  // namespace

std::string results_as_json(const CheckResults& results, const std::vector<CheckedNode>& nodes) {
  Json json = Json::object();
  json["ok"] = results.count(CheckResults::Level::kFailed) == 0;
  for (const auto& node : nodes) json["nodes"].push_back(as_json(node));
  for (const auto& finding : results.findings()) {
    Json& entry = json["findings"].emplace_back();
    entry["check"] = name_of(finding.subject);
    entry["result"] = name_of(finding.level);
    entry["text"] = finding.text;
    entry["advice"] = or_null(finding.advice);
    entry["hosts"] = Json::array();
    for (const int agent : finding.agents) entry["hosts"].push_back(nodes.at(agent).name);
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

namespace {

constexpr std::int64_t kGibibyte = std::int64_t{1} << 30U;
constexpr std::int64_t kEnoughForOutput = 10 * kGibibyte;
constexpr std::int64_t kEnoughSharedMemory = kGibibyte;
constexpr std::int64_t kEnoughDescriptors = 4096;
constexpr Milliseconds kHarmlessSkew = 2 * kSecond;

using Nodes = std::vector<CheckedNode>;
using Reading = std::function<std::string(const CheckedNode&)>;

// Complains of the nodes that differ from most, and returns what most have. An empty reading is none.
std::string compare(const Nodes& nodes, const Reading& read, Complaint complaint, CheckResults& results) {
  std::map<std::string, int> counts;
  std::string usual;
  for (const auto& node : nodes) {
    if (const std::string found = read(node); !found.empty() && ++counts[found] > counts[usual]) usual = found;
  }
  const auto model = std::find_if(nodes.begin(), nodes.end(), [&](auto& node) { return read(node) == usual; });
  const bool shows_readings = complaint.error.message.empty();
  if (!shows_readings && model != nodes.end()) complaint.error.message += model->name;
  for (int agent = 0; agent < std::ssize(nodes); ++agent) {
    const std::string found = read(nodes[agent]);
    if (found.empty() || found == usual) continue;
    if (shows_readings) complaint.error.message = format("{}, but {} has {}", found, model->name, usual);
    results.add(complaint, agent);
  }
  return usual;
}

// Returns the least of the known ones, or -1.
std::int64_t require(const Nodes& nodes, std::int64_t FileFacts::*fact, std::int64_t enough,
                     const std::function<Complaint(std::int64_t)>& complain, CheckResults& results) {
  std::int64_t least = -1;
  for (int agent = 0; agent < std::ssize(nodes); ++agent) {
    const std::int64_t found = nodes[agent].files.*fact;
    if (found < 0) continue;
    least = least < 0 ? found : std::min(least, found);
    if (found < enough) results.add(complain(found), agent);
  }
  return least;
}

void conclude(Subject subject, bool is_known, std::string text, std::string otherwise, CheckResults& results) {
  is_known ? results.pass(subject, std::move(text)) : results.skip(subject, std::move(otherwise));
}

// That the nodes lack something is known only of those that have answered.
std::string lack(const Nodes& nodes, const char* what) {
  const auto has_answered = [](const CheckedNode& node) { return node.machine || node.files.descriptors >= 0; };
  return std::any_of(nodes.begin(), nodes.end(), has_answered) ? what : "no node has answered";
}

void judge_versions(const Nodes& nodes, CheckResults& results) {
  const auto driver = [](const CheckedNode& node) { return node.versions.driver; };
  const auto nccl = [](const CheckedNode& node) { return node.versions.nccl; };
  const auto agree = [&](Subject subject, const Reading& read, const char* advice, bool is_fatal,
                         const char* otherwise) {
    const std::string usual = compare(nodes, read, {subject, {"", advice}, is_fatal}, results);
    conclude(subject, !usual.empty(), usual, lack(nodes, otherwise), results);
  };
  agree(Subject::kDriver, driver, "the oldest driver limits the CUDA that the job can use; tell the administrator",
        false, "no node has an NVIDIA GPU that NVML knows");
  agree(Subject::kNccl, nccl, "NCCL's releases do not work together; use one environment on every node", true,
        "no node has both an NVIDIA GPU and libnccl.so.2");
}

// As a launch does. Without a program, it is not known whether the job will run Python.
void judge_pythons(const JobSpec& job, const Nodes& nodes, CheckResults& results) {
  std::vector<NodePython> pythons;
  std::string found;
  for (int agent = 0; agent < std::ssize(nodes); ++agent) {
    pythons.push_back({agent, nodes[agent].name, nodes[agent].python});
    const Versions& versions = nodes[agent].versions;
    if (versions.python.empty() || !found.empty()) continue;
    found = format("Python {} {}", versions.python,
                   versions.torch.empty() ? "without PyTorch" : "with PyTorch " + versions.torch);
  }
  for (const auto& mismatch : compare_pythons(pythons))
    results.add({Subject::kPython, mismatch.error, mismatch.is_fatal && !job.program.name.empty()}, mismatch.agent);
  conclude(Subject::kPython, !found.empty(), found, lack(nodes, "the program is not Python, or was not found"),
           results);
}

void judge_files(const JobSpec& job, const Nodes& nodes, CheckResults& results) {
  const Error differs{format("{} is not the same file as on ", quote(job.program.name)),
                      "copy it again, or run it from a shared file system"};
  compare(
      nodes, [](auto& node) { return node.files.program_digest; }, {Subject::kProgram, differs, false}, results);
  const bool any_answer =
      std::any_of(nodes.begin(), nodes.end(), [](auto& node) { return node.files.descriptors >= 0; });
  const bool any_python =
      std::any_of(nodes.begin(), nodes.end(), [](auto& node) { return !node.versions.python.empty(); });
  conclude(Subject::kProgram, any_answer,
           job.program.name.empty()
               ? format("{} exists; no PROGRAM was given", quote(job.directory))
               : format("{} {} {}", quote(job.program.name),
                        job.program.is_module && !any_python ? "was not looked for in" : "can be run from",
                        quote(job.directory)),
           "no node has answered", results);

  const auto is_small = [](Subject subject, const char* advice) {
    return [=](std::int64_t bytes) {
      return Complaint{subject, {format("only {} is free", describe_bytes(bytes)), advice}, false};
    };
  };
  const auto output = require(
      nodes, &FileFacts::output_bytes, kEnoughForOutput,
      is_small(Subject::kOutput, "make room for a checkpoint more than you keep; --keep-last limits them"), results);
  const auto writers =
      std::count_if(nodes.begin(), nodes.end(), [](auto& node) { return node.files.output_bytes >= 0; });
  conclude(Subject::kOutput, output >= 0,
           format("{} is writable{}; {} is free", quote(job.output.directory),
                  writers > 1 && !job.output.per_node ? " and shared" : "", describe_bytes(output)),
           job.output.directory.empty() ? "no --output-dir was given" : "no node has answered", results);
  const auto memory =
      require(nodes, &FileFacts::shared_memory_bytes, kEnoughSharedMemory,
              is_small(Subject::kSharedMemory, "data loaders and NCCL need /dev/shm; in a container, raise --shm-size"),
              results);
  conclude(Subject::kSharedMemory, memory >= 0, describe_bytes(memory) + " is free", "no node has answered", results);
}

void judge_limits(const Nodes& nodes, CheckResults& results) {
  const auto lockable = require(nodes, &FileFacts::lockable_bytes, 0, nullptr, results);
  conclude(Subject::kLockedMemory, lockable >= 0, lockable == INT64_MAX ? "unlimited" : describe_bytes(lockable),
           "no node has answered", results);
  const auto are_few = [](std::int64_t count) {
    const char* advice =
        "data loaders and large jobs run out; raise ulimit -n before dlrun, or have the node's hard limit raised";
    return Complaint{Subject::kDescriptors, {format("a rank may open only {} files", count), advice}, false};
  };
  const auto descriptors = require(nodes, &FileFacts::descriptors, kEnoughDescriptors, are_few, results);
  conclude(Subject::kDescriptors, descriptors >= 0, format("{} open files", descriptors), "no node has answered",
           results);
}

void judge_clocks(const Nodes& nodes, CheckResults& results) {
  bool any_answer = false;
  for (int agent = 0; agent < std::ssize(nodes); ++agent) {
    const Milliseconds skew = nodes[agent].skew.value_or(0);
    any_answer |= nodes[agent].skew.has_value();
    if (std::abs(skew) <= kHarmlessSkew) continue;
    const Error error{format("its clock is {} s {} this host's", (std::abs(skew) + kSecond / 2) / kSecond,
                             skew > 0 ? "ahead of" : "behind"),
                      "logs will not line up, and Slurm refuses a large skew; ask the administrator about NTP"};
    results.add({Subject::kClock, error, false}, agent);
  }
  conclude(Subject::kClock, any_answer, format("within {} of this host's", describe_duration(kHarmlessSkew)),
           "no node has answered", results);
}

}  // namespace

void judge_gpu_counts(const JobSettings& settings, const Nodes& nodes, CheckResults& results) {
  Shape of_one_node = settings.shape;
  of_one_node.nodes = of_one_node.workers = std::nullopt;
  of_one_node.named_ranks.clear();
  bool all_fit = true;
  for (int agent = 0; agent < std::ssize(nodes); ++agent) {
    const CheckedNode& node = nodes[agent];
    if (!node.machine || !node.ready) continue;
    Host host = settings.hosts[agent];
    host.name = kTheNode;
    host.cpus = node.ready->cpus;
    const auto plan = make_plan({host}, of_one_node, {node.machine->gpu_ids()});
    all_fit &= static_cast<bool>(plan);
    if (!plan) results.add({Subject::kGpus, plan.error()}, agent);
  }
  if (!all_fit || settings.shape.gpus_per_node) return;
  const auto count = [](const CheckedNode& node) {
    return node.machine ? count_of(std::ssize(node.machine->gpus), "GPU") : "";
  };
  compare(
      nodes, count,
      {Subject::kGpus, {"", "if one has dropped out, leave the node out; -g makes the job insist on a count"}, false},
      results);
}

void judge_facts(const JobSpec& job, const Nodes& nodes, CheckResults& results) {
  std::int64_t gpus = 0;
  for (const auto& node : nodes) gpus += node.machine ? std::ssize(node.machine->gpus) : 0;
  const bool any_machine = std::any_of(nodes.begin(), nodes.end(), [](auto& node) { return node.machine.has_value(); });
  conclude(Subject::kGpus, any_machine,
           gpus == 0 ? (job.simulated ? "simulated" : "none") : count_of(gpus, "GPU") + " in all",
           "no node has answered", results);
  const bool any_driver =
      std::any_of(nodes.begin(), nodes.end(), [](auto& node) { return !node.versions.driver.empty(); });
  conclude(Subject::kBusyGpus, any_driver, "none is in use", lack(nodes, "no node has an NVIDIA GPU that NVML knows"),
           results);
  judge_versions(nodes, results);
  judge_pythons(job, nodes, results);
  judge_files(job, nodes, results);
  judge_limits(nodes, results);
  judge_clocks(nodes, results);
}

}  // namespace dlrun
