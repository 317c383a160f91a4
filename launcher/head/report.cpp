#include "head/report.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <future>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "base/text.hpp"
#include "head/findings_json.hpp"
#include "head/secrets.hpp"
#include "os/background.hpp"
#include "os/descriptor.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::chrono::minutes kTimeToWrite(1);  // The file system may be what has failed.

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json as_json(const StackGroup& group) {
  Json frames = Json::array();
  for (const auto& frame : group.stack)
    frames.push_back({{"file", frame.file}, {"line", frame.line}, {"function", frame.function}});
  return {{"ranks", group.ranks}, {"frames", std::move(frames)}};
}

Json as_json(const MissingFile& file) {
  return {{"path", file.path},
          {"renamed_by", file.renamed_by},
          {"renamed_to", text_or_null(file.new_path)},
          {"removed_by", file.removed_by}};
}

Json as_json(const Cause& cause, const Secrets& secrets) {
  constexpr std::array kKinds{"exit", "signal", "spawn", "hang", "node_lost"};
  Json lines = Json::array();
  for (const auto& line : cause.lines) lines.push_back(secrets.hide_in(line));
  Json stacks = Json::array();
  for (const auto& group : cause.stacks) stacks.push_back(as_json(group));
  return {{"kind", kKinds.at(static_cast<std::size_t>(cause.kind))},
          {"rank", cause.rank ? Json(*cause.rank) : Json()},
          {"host", text_or_null(cause.host)},
          {"gpu", text_or_null(cause.gpu.value_or(""))},
          {"summary", secrets.hide_in(cause.summary)},
          {"signal", cause.signal == 0 ? Json() : Json(signal_name(cause.signal))},
          {"out_of_memory", cause.out_of_memory},
          {"lines", std::move(lines)},
          {"missing_file", cause.missing_file ? as_json(*cause.missing_file) : Json()},
          {"victims", cause.victims},
          {"failed_alike", cause.alike},
          {"stacks", std::move(stacks)}};
}

void add_outcome(Json& to, const Outcome& outcome, int exit_status, const Secrets& secrets) {
  const Error failure = outcome.failure.value_or(Error());
  to["status"] = exit_status == 0 ? "ok" : outcome.was_stopped ? "stopped" : "failed";
  to["exit_code"] = exit_status;
  to["cause"] = outcome.cause ? as_json(*outcome.cause, secrets) : Json();
  to["message"] = text_or_null(secrets.hide_in(failure.message));
  to["hint"] = text_or_null(secrets.hide_in(failure.hint));
}

Error cannot_write(const std::string& path, int problem) {
  return {format("cannot write the report {}: {}", quote(path), error_text(problem)),
          "give --report a file in a folder that you can write to"};
}

// The job is about to make that directory.
bool is_in_unmade(const std::string& directory, const std::string& path) {
  if (directory.empty() || check_directory(directory, F_OK) != ENOENT) return false;
  const std::string folder = parent_of(path);
  struct stat one {
  }, other{};
  return name_of(folder) == name_of(directory) &&
         (stat(parent_of(directory).c_str(), &one) == 0
              ? stat(parent_of(folder).c_str(), &other) == 0 && one.st_dev == other.st_dev && one.st_ino == other.st_ino
              : is_in_unmade(parent_of(directory), folder));
}

// Such as /dev/stdout or a pipe, which must not be replaced.
bool is_special(const std::string& path) {
  struct stat status {};
  return path.starts_with("/dev/fd/") || path.starts_with("/dev/std") || path.starts_with("/proc/") ||
         (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode));
}

// Returns 0 or an errno value.
int save(const std::string& path, const std::string& job_id, const std::string& text) {
  const bool in_place = is_special(path);
  const std::string draft = in_place ? path : format("{}.{}.tmp", path, job_id);
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CLOEXEC | (in_place ? O_APPEND : O_CREAT | O_EXCL), 0666));
  int problem = file ? write_all(file.get(), text) : errno;
  if (problem == 0 && !in_place && (fsync(file.get()) != 0 || rename(draft.c_str(), path.c_str()) != 0))
    problem = errno;
  if (problem != 0 && file && !in_place) unlink(draft.c_str());
  return problem;
}

int save_in_turn(const std::string& path, const std::string& job_id, const std::string& text, bool is_final) {
  static std::mutex turn;
  static bool has_final = false;
  const std::lock_guard lock(turn);
  return std::exchange(has_final, has_final || is_final) ? 0 : save(path, job_id, text);
}

std::string as_text(const JobSpec& job, int exit_status, const Conclude& conclusion) {
  const Secrets secrets(job);
  Json report{{"version", 1}, {"job_id", job.id}};
  add_outcome(report, conclusion.outcome, exit_status, secrets);
  report["attempts"] = Json::array();
  for (const auto& record : conclusion.attempts) {
    Json suspects = Json::array();
    for (const auto& [folder, reason] : record.suspect_checkpoints)
      suspects.push_back({{"path", folder}, {"reason", reason}});
    Json attempt{{"attempt", report["attempts"].size()},
                 {"hosts", record.hosts},
                 {"world_size", record.world_size},
                 {"resumed_from", text_or_null(record.resumed_from)},
                 {"suspect_checkpoints", std::move(suspects)},
                 {"seconds", static_cast<double>(record.duration) / kSecond}};
    add_outcome(attempt, record.outcome, record.outcome.exit_status(), secrets);
    report["attempts"].push_back(std::move(attempt));
  }
  add_findings(report, conclusion.findings ? *conclusion.findings : Findings());
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

Result<> check_report_path(const std::string& path, const std::string& output_directory) {
  if (is_in_unmade(output_directory, path)) return Done{};
  const int problem = check_directory(path, F_OK) == 0 ? EISDIR
                      : is_special(path)               ? 0
                                                       : check_directory(parent_of(path), W_OK | X_OK);
  if (problem != 0) return cannot_write(path, problem);
  return Done{};
}

Result<> write_report(const std::string& path, const JobSpec& job, int exit_status, const Conclude& conclusion) {
  const std::string text = as_text(job, exit_status, conclusion);
  const auto promise = std::make_shared<std::promise<int>>();
  auto saved = promise->get_future();
  run_detached([promise, path, id = job.id, text] { promise->set_value(save_in_turn(path, id, text, true)); });
  if (saved.wait_for(kTimeToWrite) == std::future_status::timeout) {
    return Error{format("cannot write the report {}: it was not taken within a minute", quote(path)),
                 "check that its file system answers, or that the pipe has a reader"};
  }
  if (const int problem = saved.get()) return cannot_write(path, problem);
  return Done{};
}

void write_interim_report(const std::string& path, const JobSpec& job, const Conclude& conclusion) {
  run_detached([path, id = job.id, text = as_text(job, conclusion.outcome.exit_status(), conclusion)] {
    if (!is_special(path)) save_in_turn(path, id, text, false);
  });
}

}  // namespace dlrun
