#include "ctl/follower.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "ctl/protocol.hpp"
#include "ctl/report.hpp"
#include "ctl/ssh_search.hpp"
#include "output/files.hpp"

namespace dlrun::ctl {
namespace {

constexpr Milliseconds kShortestPause = 50;
constexpr Milliseconds kLongestPause = 5 * kSecond;
constexpr Milliseconds kTimeToTell = kSecond;
constexpr Milliseconds kRecordPause = 200;
constexpr Milliseconds kJournalPause = 10 * kSecond;

}  // namespace

Follower::Follower(FollowedJob job, Options options)
    : job_(std::move(job)),
      options_(std::move(options)),
      name_(format("{:x}", random_value<std::uint64_t>())),
      printer_(options_.filter) {}

Result<std::optional<int>> Follower::run() {
  const bool is_out_of_reach =
      job_.record && seems_to_run(*job_.record) && find_jobs(job_.id, job_.here_only).jobs.empty();
  const auto followed = is_out_of_reach ? follow_record() : follow_head();
  printer_.end_lines();
  if (printer_.failure()) return *printer_.failure();
  if (!followed) return followed.error();
  return printer_.exit_status();
}

Result<> Follower::follow_head() {
  while (true) {
    if (job_.running) {
      const auto pulled = pull(*connect_to(*std::exchange(job_.running, std::nullopt)));
      if (!pulled) return pulled.error();
      if (*pulled == Pulled::kEnough) return Done{};
    }
    if (!lost_at_) lost_at_ = monotonic_now();
    Findings found = has_end_entry(log_path()) ? Findings() : find_jobs(job_.id, job_.here_only);
    if (found.jobs.empty() && (found.gaps.empty() || !options_.follows)) {
      auto fetched = job_.here_only ? Done{} : fetch_output(job_.id);
      if (!found.gaps.empty()) fetched = Error{join(found.gaps, "\n")};
      const auto read = read_to_end();
      return read || fetched ? read : fetched;
    }
    if (!found.jobs.empty()) job_.running = std::move(found.jobs[0]);
    const Milliseconds waited = monotonic_now() - *lost_at_;
    if (waited >= kTimeToTell && !std::exchange(has_told_of_wait_, true))
      printer_.say(format("waiting for job {} to answer{}", job_.id, found.gaps.empty() ? "" : ": " + found.gaps[0]));
    poll(nullptr, 0, static_cast<int>(std::clamp(waited / 8, kShortestPause, kLongestPause)));
  }
}

// On a host that has no part in the job, but shares the disk of its record.
Result<> Follower::follow_record() {
  if (options_.on_attached) {
    return Error{format("job {} seems to run, but cannot be reached from this host", job_.id),
                 "attach on one of its nodes, or where it was started; dlrun-ctl logs -f works here"};
  }
  for (Milliseconds next_look = 0;; poll(nullptr, 0, kRecordPause)) {
    if (auto read = read_record(); !read || !options_.follows || printer_.exit_status() || printer_.failure())
      return read;
    printer_.on_idle();
    if (monotonic_now() < next_look) continue;
    if (!seems_to_run(*job_.record)) return follow_head();
    next_look = monotonic_now() + kJournalPause;
  }
}

Result<Follower::Pulled> Follower::pull(Connection& connection) {
  const std::string name = !options_.follows ? "" : connection.is_direct() ? kLocalReader + name_ : name_;
  std::optional<std::int64_t> first_end;
  while (!printer_.exit_status() && !printer_.failure()) {
    const std::string offset = reader_ ? std::to_string(reader_->offset()) : options_.is_from_start ? "0" : "recent";
    auto answer = options_.follows && first_end
                      ? connection.ask({"output", offset, "wait", name}, [this] { return printer_.on_idle(); })
                      : connection.ask({"output", offset, "now", name});
    if (!answer || *answer == no_head_answer()) return Pulled::kBroken;
    Fields& fields = *answer;
    fields.resize(6);
    if (fields[0] != "ok") return Error{fields[1], fields[2]};
    lost_at_.reset();
    has_told_of_wait_ = false;

    if (options_.on_attached && !last_detach_) options_.on_attached();
    print({parse_natural(fields[1]).value_or(0), std::move(fields[2])});
    printer_.print(OutputLogReader(false).add(0, fields[5]));
    const bool is_detached = last_detach_ && !fields[4].empty() && fields[4] != last_detach_;
    last_detach_ = fields[4];
    if (!first_end) first_end = parse_natural(fields[3]).value_or(0);
    if (options_.follows ? is_detached && options_.on_attached : reader_->offset() >= first_end) break;
  }
  return Pulled::kEnough;
}

void Follower::print(const LogPiece& piece) {
  if (!reader_) reader_.emplace(options_.is_from_start);
  if (piece.offset >= reader_->offset()) printer_.print(reader_->add(piece.offset, piece.bytes));
}

std::string Follower::log_path() const {
  const auto record = job_.record ? job_.record : find_record(records_of_user(current_environment()), job_.id);
  return record ? record->find(kOutputLogName) : "";
}

Result<> Follower::read_record() {
  const std::string path = log_path();
  if (path.empty() && reader_) {
    return Error{format("job {} has ended, and its last output and its status are not on this host", job_.id),
                 "run dlrun-ctl logs on the host that had its head"};
  }
  if (path.empty()) {
    return Error{format("job {} was not detached, so its output went where dlrun's stdout and stderr led", job_.id),
                 "dlrun-ctl report shows what happened; --detach or --log-dir keeps a job's output"};
  }
  const Descriptor file = open_file(path, O_RDONLY);
  if (!file) return file_error("read", path, errno);
  const std::int64_t size = lseek(file.get(), 0, SEEK_END);
  std::int64_t offset = reader_                  ? reader_->offset()
                        : options_.is_from_start ? 0
                                                 : std::max<std::int64_t>(size - kRecentOutput, 0);
  while (offset < size && !printer_.failure()) {
    const LogPiece piece = read_log_piece(file.get(), offset, size);
    if (piece.bytes.empty()) break;
    print(piece);
    offset = reader_->offset();
  }
  return Done{};
}

Result<> Follower::read_to_end() {
  if (auto read = read_record(); !read || printer_.exit_status()) return read;
  return Error{format("the output of job {} breaks off here: its head was killed or lost, or the disk refused the rest",
                      job_.id),
               "dlrun-ctl report shows what is known of its end"};
}

}  // namespace dlrun::ctl
