#include "ctl/report.hpp"

#include <fcntl.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "ctl/page.hpp"
#include "ctl/summary.hpp"
#include "ctl/table.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "record/folders.hpp"
#include "record/report.hpp"

namespace dlrun::ctl {
namespace {

constexpr std::size_t kLongestCommand = 60;

// No head has answered for it. One on this host would have, and one elsewhere shows life in its journal.
History history_of_record(const std::vector<Event>& events) {
  History history = read_history(events);
  const Milliseconds now = wall_clock_now();
  const bool may_run = history.host != own_host_name() && now - history.time.end < 2 * kLongestSilenceOfJournal;
  return may_run ? read_history(events, now) : history;
}

Result<> write_page(const std::string& path, const History& history, const std::vector<Event>& events) {
  const auto page = make_page(history, events);
  if (!page) return page.error();
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (const int failure = file ? write_all(file.get(), *page) : errno)
    return Error{format("cannot write the page {}: {}", quote(path), error_text(failure))};
  return Done{};
}

Result<std::string> present(const ReportRequest& request, const std::string& journal, bool is_from_head) {
  const auto events = read_events(journal);
  if (events.empty()) return Error{"the job's journal is empty or cannot be read"};
  const auto is_too_new = [](const Event& it) {
    return it.name == "job" && number_at(it.fields, "version") > kJournalVersion;
  };
  if (std::ranges::any_of(events, is_too_new))
    return Error{"the job's journal is of a newer format", "use the dlrun-ctl that came with its dlrun"};
  const History history = is_from_head ? read_history(events, wall_clock_now()) : history_of_record(events);
  if (!request.html.empty()) {
    if (const auto written = write_page(request.html, history, events); !written) return written.error();
  }
  if (request.json) return dump_json(make_report(history), 2) + "\n";
  return request.html.empty() ? summarise(history) : "";
}

// Enough for a line of the list, at a small part of the cost.
std::vector<Event> read_outline(std::string_view journal) {
  constexpr std::size_t kEndOfName = 64;
  std::string outline;
  const auto lines = split(trim(journal), '\n');
  for (const auto& line : lines) {
    const auto is = [&](std::string_view name) { return line.substr(0, kEndOfName).find(name) != std::string::npos; };
    if (is("\"job\"") || is("\"head\"") || is("\"launched\"") || is("\"stopping\"") || is("\"end\"") ||
        &line == &lines.back())
      outline.append(line).append("\n");
  }
  return read_events(outline);
}

}  // namespace

std::optional<Record> record_called(const std::string& name) {
  if (auto record = find_record(records_of_user(current_environment()), name); record || name.empty()) return record;
  const Record folder{name_of(name), name};
  return folder.find(kJournalName).empty() ? find_record(records_of_output(name), "") : folder;
}

bool seems_to_run(const Record& record) {
  return status_of(history_of_record(read_outline(record.read_journal()))) == "running";
}

Result<std::string> report(const ReportRequest& request, const Findings& running,
                           const std::function<Result<std::string>(const FoundJob&)>& ask_journal) {
  const auto from_head = running.jobs.size() == 1 ? std::optional(ask_journal(running.jobs[0])) : std::nullopt;
  if (from_head && *from_head) return present(request, **from_head, true);
  const auto record = record_called(from_head ? running.jobs[0].description.job : request.job);
  if (!record && from_head) return from_head->error();
  if (!record) {
    return Error{request.job.empty() ? "found no job of yours" : "found no job of yours called " + quote(request.job),
                 "dlrun-ctl list --all shows those that this host knows of; an output directory can stand for its job"};
  }
  const std::string journal = record->read_journal();
  const std::string id = read_history(read_outline(journal)).id;
  for (const FoundJob& job : running.jobs) {
    if (from_head || job.description.job != id) continue;
    if (const auto live = ask_journal(job)) return present(request, *live, true);
  }
  return present(request, journal, !ask_here(id, {"describe"}).empty());
}

std::vector<Fields> recorded_jobs(const std::vector<FoundJob>& running) {
  std::vector<Fields> rows;
  for (const Record& record : list_records(records_of_user(current_environment()))) {
    const History history = history_of_record(read_outline(record.read_journal()));
    const auto is_this = [&](const FoundJob& job) { return job.description.job == history.id; };
    if (history.id.empty() || std::ranges::any_of(running, is_this)) continue;
    std::int64_t ranks = 0;
    for (const PastAttempt& attempt : history.attempts) ranks = attempt.launched ? attempt.world_size : ranks;
    const std::string slurm_job = text_at(history.job.fields, "slurm_job");
    auto words = texts_at(history.job.fields, "command");
    if (!words.empty()) words[0] = name_of(words[0]);
    const std::string command = join(words, " ");
    Fields row{history.id,
               slurm_job.empty() ? "-" : slurm_job,
               history.host,
               status_of(history),
               ranks == 0 ? "-" : std::to_string(ranks),
               rounded_span(std::max<Milliseconds>(0, wall_clock_now() - history.time.begin)),
               command.substr(0, kLongestCommand)};
    for (auto& cell : row) cell = printable(cell);
    rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace dlrun::ctl
