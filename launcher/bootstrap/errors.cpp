#include "bootstrap/errors.hpp"

#include <sys/wait.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "container/plan.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

constexpr int kSshOwnFailure = 255;

bool mentions(std::string_view text, std::string_view words) { return text.find(words) != std::string_view::npos; }

bool exited_with(int wait_status, int code) { return WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == code; }

Error missing_dlrun(const std::string& where, const std::string& errors) {
  // The dynamic loader fails with the same status as a shell that finds no program.
  if (mentions(errors, "shared libraries")) {
    return {format("dlrun did not start on {}{}", where, errors),
            "install that library there, or name a dlrun built for that node with --remote-dlrun"};
  }
  return {format("dlrun was not found on {}{}", where, errors),
          "install it at the same path or on PATH on every node, or name it with --remote-dlrun"};
}

std::optional<Error> explain_container(const std::string& where, int code, const std::string& errors) {
  const std::string message = format("the container did not start on {}{}", where, errors);
  if (code == kExitNoRuntime)
    return Error{message,
                 "load your site's module for Apptainer before you run dlrun, or install conda-forge's on every node, "
                 "which needs no root; --setup comes too late, as it runs in the container"};
  if (code == kExitNoImage)
    return Error{message,
                 "dlrun copies no image, so put it at that path on every node; '~/NAME' in quotes stands for each "
                 "node's home, and docker://NAME for a registry"};
  if (code == kExitNoMount) return Error{message, "that path must be there on every node"};
  if (code != 0 && mentions(errors, ": pyxis:"))
    return Error{message,
                 "check that `srun --container-image=IMAGE true` works, and that every node has what is mounted"};
  if (code != kExitRuntimeFailed) return std::nullopt;
  if (mentions(errors, "GLIBC_") || mentions(errors, "/.dlrun/bin/dlrun failed"))
    return Error{
        message,
        "dlrun runs inside, so the image needs glibc 2.28 or later, and dlrun must come from its wheel or tarball"};
  return Error{message, "check that `apptainer exec IMAGE true` works there"};
}

int exit_code_of(int wait_status) { return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0; }

}  // namespace

// "srun: error: n2: task 1: Exited with exit code 127".
std::optional<FailedTasks> explain_failed_task(std::string_view line, const std::string& errors) {
  constexpr std::string_view kError = "srun: error: ";
  if (!line.starts_with(kError)) return std::nullopt;
  line.remove_prefix(kError.size());
  const auto end = line.find(": task");
  if (end == std::string_view::npos) return std::nullopt;
  const std::string nodes = printable(line.substr(0, end));
  const int code = parse_in_range(split_words(line).back(), 0, kSshOwnFailure).value_or(0);
  if (code == kExitNotFound) return FailedTasks{nodes, missing_dlrun(nodes, errors)};
  if (auto known = explain_container(nodes, code, errors)) return FailedTasks{nodes, std::move(*known)};
  return FailedTasks{
      nodes, {format("dlrun did not start on {}{}", nodes, errors), "check that `dlrun --version` works there"}};
}

bool is_srun_notice(std::string_view line) {
  const auto words = {"queued",   "not available now", "node not available", "allocated",
                      "retrying", "CANCELLED",         "oom-kill",           "oom_kill"};
  return std::any_of(words.begin(), words.end(), [&](const char* word) { return mentions(line, word); });
}

bool is_pyxis_noise(std::string_view line) {
  const auto is_mentioned = [&](const char* words) { return mentions(line, words); };
  const auto of_spank = {"spank_pyxis.so", "invoke spank plugin stack"};
  const auto of_pyxis = {"enroot log file",
                         "by another task",
                         "failed with error code",
                         "couldn't start container",
                         "[INFO]",
                         "unsquashfs:",
                         " inodes (",
                         "%",
                         "   created "};
  return std::ranges::any_of(of_spank, is_mentioned) || line.ends_with("pyxis:") ||
         (mentions(line, "pyxis:") && std::ranges::any_of(of_pyxis, is_mentioned));
}

// Whatever goes wrong at a jump host looks the same to the outer client, but the inner one has said what it was.
bool was_rejected(const std::string& errors) {
  const auto is_mentioned = [&](const char* words) { return mentions(errors, words); };
  const auto signs = {"_exchange_identification: ", "Connection closed by ", "Connection reset by "};
  const auto other_causes = {"denied", "open failed", "Could not resolve", "Host key", "connect to host"};
  return std::ranges::any_of(signs, is_mentioned) && std::ranges::none_of(other_causes, is_mentioned);
}

Error explain_srun_exit(const std::string& nodes, int wait_status, const std::string& errors) {
  if (exited_with(wait_status, kExitNotFound)) return missing_dlrun(nodes, errors);
  if (auto known = explain_container(nodes, exit_code_of(wait_status), errors)) return std::move(*known);
  if (mentions(errors, "Job has been cancelled")) return {"the job was cancelled while it waited in Slurm's queue"};
  return {format("srun {} before the job started{}", describe_wait_status(wait_status), errors),
          "-v shows the nodes, GPUs and CPUs that dlrun asked for, and --slurm-arg adds to that, as in "
          "--slurm-arg=--partition=gpu"};
}

Error explain_host_exit(const Bootstrap& bootstrap, const Host& host, int wait_status, const std::string& errors) {
  if (exited_with(wait_status, kExitNotFound)) return missing_dlrun(host.name, errors);
  if (auto known = explain_container(host.name, exit_code_of(wait_status), errors)) return std::move(*known);
  if (exited_with(wait_status, kSshOwnFailure)) {
    return {format("cannot reach {} ({}) over ssh{}", host.name, printable(host.origin), errors),
            format("check that `{}` works", printable(bootstrap.login_check))};
  }
  return {format("dlrun did not start on {}: it {}{}", host.name, describe_wait_status(wait_status), errors),
          "check that `dlrun --version` works there, and that the shell's start-up files do not exit"};
}

}  // namespace dlrun
