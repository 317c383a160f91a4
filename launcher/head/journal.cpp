#include "head/journal.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>

#include "base/text.hpp"
#include "head/earlier_record.hpp"
#include "head/secrets.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "record/events.hpp"
#include "record/folders.hpp"
#include "record/thinning.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kSizeLimit = 2'000'000;
constexpr Milliseconds kWriteDelay = 20;  // Events come in bursts.
constexpr std::chrono::milliseconds kLastWaitForEarlierRun(500);

Json describe_job(const JobSettings& settings) {
  const JobSpec& job = settings.job;
  Json fields{{"version", kJournalVersion},
              {"job_id", job.id},
              {"dlrun", DLRUN_VERSION},
              {"host", own_host_name()},
              {"command", Secrets(job).shown_command(job.program)},
              {"directory", job.directory},
              {"output_dir", text_or_null(job.output.directory)},
              {"node_timeout", as_seconds(settings.timeouts.node)}};
  if (const auto dash = job.id.find('-'); dash != std::string::npos) {
    const Environment environment = current_environment();
    fields["slurm_job"] = job.id.substr(0, dash);
    fields["slurm_cluster"] = lookup(environment, "SLURM_CLUSTER_NAME").value_or("");
    fields["requeue"] = parse_in_range(lookup(environment, "SLURM_RESTART_COUNT").value_or(""), 0, INT_MAX).value_or(0);
  }
  return fields;
}

void make_link(const std::string& target, const std::string& path) {
  [[maybe_unused]] const int result = symlink(target.c_str(), path.c_str());
}

}  // namespace

Journal::Journal(const JobSettings& settings, std::string inherited)
    : job_id_(settings.job.id),
      user_records_(records_of_user(current_environment())),
      output_records_(settings.job.output.directory.empty() ? "" : records_of_output(settings.job.output.directory)),
      record_id_(job_id_),
      size_limit_(kSizeLimit),
      write_timer_([this] { write(); }),
      sign_of_life_([this] { add("alive"); }) {
  if (inherited.empty()) {
    const Json job = describe_job(settings);
    add("job", job);
    if (number_at(job, "requeue") > 0) look_for_earlier_run(job);
  } else {
    go_on_from(inherited);
    awaits_job_ = true;
  }
  open_files();
}

void Journal::look_for_earlier_run(const Json& job) {
  std::vector places{user_records_, output_records_};
  std::erase(places, "");
  const auto promise = std::make_shared<std::promise<std::string>>();
  earlier_run_ = promise->get_future();
  background_.run(
      [promise, job, places] {
        promise->set_value(take_earlier_journal(job, places));
        return Done{};
      },
      [this](Done) { take_earlier_run(); });
}

void Journal::take_earlier_run() {
  const std::string earlier = earlier_run_.get();
  if (!earlier.empty()) go_on_from(earlier);
  open_files();
}

// Puts those events before the present ones.
void Journal::go_on_from(const std::string& earlier) {
  std::vector<Event> events = read_events(earlier);
  if (events.empty()) return;
  const std::string id = text_at(events.front().fields, "job_id");
  if (!id.empty() && id.find_first_of("/.") == std::string::npos) record_id_ = id;
  const std::vector<Event> own = read_events(text_);
  if (own.empty()) {
    attempt_ = events.back().attempt;
    is_output_in_use_ = std::ranges::count(events, "launched", &Event::name) > 0;
  } else {
    clock_shift_ += std::max<Milliseconds>(0, events.back().time - own.front().time);
  }
  for (Event event : own) {
    event.time += clock_shift_;
    events.push_back(std::move(event));
  }
  last_time_ = events.back().time;
  text_.clear();
  for (const Event& event : events) text_ += as_line(event);
  ++revision_;
}

std::string Journal::folder_in(const std::string& records) const {
  return records.empty() ? "" : resolve_path(records, record_id_);
}

void Journal::open_files() {
  if (earlier_run_.valid() || awaits_job_ || is_abandoned_) return;
  write();
  const auto links_in = [this](const std::string& records, const std::string& output_folder) {
    return [records, output_folder, record = record_id_, run = job_id_, own = folder_in(records)] {
      if (run != record) make_link(record, resolve_path(records, run));
      if (!output_folder.empty()) make_link(output_folder, resolve_path(own, kOutputLinkName));
    };
  };
  if (!user_file_ && !user_records_.empty())
    user_file_.emplace(folder_in(user_records_), text_, links_in(user_records_, folder_in(output_records_)));
  if (!output_file_ && !output_records_.empty() && is_output_in_use_)
    output_file_.emplace(folder_in(output_records_), text_, links_in(output_records_, ""));
}

void Journal::on_output_in_use() {
  if (!output_records_.empty() && !std::exchange(is_output_in_use_, true)) open_files();
}

std::string Journal::folder() const {
  return folder_in(output_file_ && output_file_->exists() ? output_records_ : user_records_);
}

void Journal::add(const char* event) { add(event, Json::object()); }

void Journal::add(const char* event, Json fields) {
  if (is_abandoned_) return;
  const Milliseconds now = wall_clock_now();
  clock_shift_ = std::max(clock_shift_, last_time_ - now);
  last_time_ = now + clock_shift_;
  text_ += as_line({last_time_, event, attempt_, std::move(fields)});
  if (!write_timer_.is_running()) write_timer_.start(kWriteDelay);
  sign_of_life_.start(kLongestSilenceOfJournal);
}

void Journal::add_head(const std::string& host, HeadChange reason, Milliseconds silence) {
  add("head", {{"host", host},
               {"reason", reason == HeadChange::kMoved ? "moved" : "took_over"},
               {"unnoticed", as_seconds(silence)}});
  awaits_job_ = false;
  open_files();
}

void Journal::write() {
  const bool is_too_large = text_.size() > size_limit_;
  if (is_too_large) {
    text_ = thin_out(text_, kSizeLimit / 2);
    size_limit_ = std::max(kSizeLimit, text_.size() + kSizeLimit / 4);
    ++revision_;
  }
  for (auto* file : {&user_file_, &output_file_}) {
    if (!*file || (written_ == text_.size() && !is_too_large)) continue;
    is_too_large ? (*file)->replace(text_) : (*file)->append(std::string_view(text_).substr(written_));
  }
  written_ = text_.size();
}

void Journal::abandon() {
  is_abandoned_ = true;
  user_file_.reset();
  output_file_.reset();
}

void Journal::close_files() {
  flush();
  user_file_.reset();
  output_file_.reset();
}

void Journal::flush() {
  background_.cancel();
  if (earlier_run_.valid() && earlier_run_.wait_for(kLastWaitForEarlierRun) == std::future_status::ready)
    take_earlier_run();
  write();
  if (user_file_) user_file_->flush();
  if (output_file_) output_file_->flush();
}

}  // namespace dlrun
