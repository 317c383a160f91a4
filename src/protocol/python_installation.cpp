#include "protocol/python_installation.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

// Their releases differ in what ranks send each other, or in what a checkpoint holds.
constexpr std::string_view kTrainingPackages =
    "accelerate deepspeed horovod jax jaxlib lightning megatron_core mpi4py nvidia_nccl_cu11 nvidia_nccl_cu12 "
    "nvidia_nccl_cu13 pytorch_lightning tensorflow torch transformers";
constexpr std::string_view kInstallers = "dlrun pip setuptools uv wheel";

constexpr const char* kUseOneEnvironment =
    "put one environment on a file system that all nodes share, or install the same on each; if they are meant to "
    "differ, run it as: dlrun env python ...";

bool is_among(std::string_view name, std::string_view list) { return std::ranges::count(split_words(list), name) > 0; }

// FNV-1a, as std::hash may differ between two builds of one release.
void add_to_digest(std::string_view text, std::uint64_t& digest) {
  for (const char letter : text) digest = (digest ^ static_cast<unsigned char>(letter)) * 0x100000001b3U;
}

// "3.12" of "3.12.4".
std::string_view release_of(std::string_view version) { return version.substr(0, version.rfind('.')); }

std::string has(const PythonInstallation& python, const std::string& name) {
  const auto& packages = python.training_packages;
  const auto found = std::ranges::find(packages, name, &PythonInstallation::Package::name);
  if (found == packages.end()) return "has no " + name;
  return printable(trim(format("has {} {}", name, found->version)));
}

std::optional<PythonMismatch> compare(const NodePython& node, const NodePython& model) {
  const PythonInstallation& own = node.python;
  const PythonInstallation& usual = model.python;
  const auto contrast = [&](const std::string& here, const std::string& there, bool is_fatal) {
    const std::string text = format("'{}' {}, but '{}' on {} {}", printable(own.executable), here,
                                    printable(usual.executable), model.host, there);
    return PythonMismatch{
        node.agent, node.host, {text, is_fatal ? kUseOneEnvironment : "update one of them"}, is_fatal};
  };
  const auto versions = [&](bool is_fatal) {
    return contrast("is Python " + printable(own.version), "is " + printable(usual.version), is_fatal);
  };
  if (release_of(own.version) != release_of(usual.version)) return versions(true);
  for (const auto* python : {&usual, &own}) {
    for (const auto& [name, version] : python->training_packages) {
      if (has(own, name) != has(usual, name)) return contrast(has(own, name), has(usual, name), true);
    }
  }
  if (own.digest == usual.digest) return own.version == usual.version ? std::nullopt : std::optional(versions(false));
  // Copies of one environment drift apart in small things. One of another origin is no copy.
  const bool is_fatal = own.origin != usual.origin;
  const std::string text = format("'{}' has other packages than '{}' on {}", printable(own.executable),
                                  printable(usual.executable), model.host);
  return PythonMismatch{
      node.agent, node.host, {text, is_fatal ? kUseOneEnvironment : "compare python -m pip freeze on both"}, is_fatal};
}

}  // namespace

void note_packages(const std::vector<std::string>& metadata, PythonInstallation& python) {
  std::map<std::string, std::string> versions;
  for (const std::string_view file : metadata) {
    const auto parts = split(file.substr(0, file.rfind('.')), '-');
    std::string name = to_lower(parts[0]);
    std::ranges::replace(name, '.', '_');
    // What follows a + names the build, such as +cpu, which may differ with the node's hardware.
    if (!is_among(name, kInstallers)) versions.try_emplace(name, parts.size() > 1 ? split(parts[1], '+')[0] : "");
  }
  for (const auto& [name, version] : versions) {
    add_to_digest(format("{}={};", name, version), python.digest);
    if (is_among(name, kTrainingPackages)) python.training_packages.push_back({name, version});
  }
}

std::vector<PythonMismatch> compare_pythons(const std::vector<NodePython>& nodes) {
  std::map<std::pair<std::string, std::uint64_t>, int> counts;
  for (const auto& node : nodes) ++counts[{node.python.version, node.python.digest}];
  const auto model = std::ranges::max_element(nodes, {}, [&](const NodePython& node) {
    const PythonInstallation& python = node.python;
    return std::tuple(!python.version.empty(), python.origin == PythonInstallation::Origin::kUser,
                      counts[{python.version, python.digest}]);
  });
  std::vector<PythonMismatch> mismatches;
  for (const auto& node : nodes) {
    if (auto mismatch = node.python.version.empty() ? std::nullopt : compare(node, *model))
      mismatches.push_back(std::move(*mismatch));
  }
  std::stable_partition(mismatches.begin(), mismatches.end(), [](const auto& one) { return one.is_fatal; });
  return mismatches;
}

Error summarise(const std::vector<PythonMismatch>& mismatches) {
  const PythonMismatch& first = mismatches.front();
  std::vector<std::string> hosts;
  for (const auto& mismatch : mismatches) {
    if (mismatch.is_fatal == first.is_fatal) hosts.push_back(mismatch.host);
  }
  return {format("Python differs on {}: {}{}", join_briefly(hosts),
                 hosts.size() > 1 ? format("on {}, ", first.host) : "", first.error.message),
          first.error.hint};
}

}  // namespace dlrun
