#include "root/requeuer.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ctime>

#include "base/format.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kShortestPause = kSecond;
constexpr Milliseconds kLongestPause = 5 * kMinute;
constexpr Milliseconds kTimeToAnswer = 10 * kSecond;
constexpr time_t kSecondsForSlurmToEndJob = 10;

void tell(const std::string& lines) { write_all(STDERR_FILENO, lines); }

// Slurm ends a requeued job with SIGTERM. Leaving sooner would let the script go on as if the training were over.
void await_termination() {
  sigset_t terminate;
  sigemptyset(&terminate);
  sigaddset(&terminate, SIGTERM);
  const timespec limit{kSecondsForSlurmToEndJob, 0};
  TEMP_FAILURE_RETRY(sigtimedwait(&terminate, nullptr, &limit));
}

}  // namespace

// check_requeue has passed.
Requeuer::Requeuer(const Launch& launch, std::function<void(Milliseconds)> on_due)
    : lead_(requeue_lead(launch.settings.timeouts.grace)),
      on_due_(std::move(on_due)),
      job_(*own_batch_job(environment_)),
      next_question_([this] { ask(); }),
      patience_([this] { decide(); }) {
  if (auto query = queue_query("--jobs=" + job_.name, environment_)) query_ = std::move(*query);
  if (launch.end_time) end_ = monotonic_now() + (*launch.end_time - std::time(nullptr)) * kSecond;
  next_question_.start(0);
}

void Requeuer::close() {
  if (answer_) kill(-squeue_, SIGKILL);
  answer_ = {};
  answer_text_.clear();
  next_question_.stop();
  patience_.stop();
}

// The Fleet reaps every child.
void Requeuer::ask() {
  if (!query_) return decide();
  const Descriptor null = open_null();
  Pipe output = make_pipe();
  squeue_ = spawn(*query_, {null.get(), output.write_end.get(), null.get()}).pid;
  answer_ = Watch(std::move(output.read_end), [this] { read_answer(); });
  answer_.want({.read = true});
  patience_.start(kTimeToAnswer);
}

void Requeuer::read_answer() {
  std::array<char, 4096> buffer{};
  const auto count = read_some(answer_.descriptor(), buffer.data(), buffer.size());
  answer_text_.append(buffer.data(), count.value_or(0));
  if (count != 0) return;
  answer_ = {};
  decide();
}

// Without an answer, the last one holds.
void Requeuer::decide() {
  const auto parts = parse_queue(answer_text_);
  close();
  const Milliseconds now = monotonic_now();
  if (!parts.empty()) end_.reset();
  for (const QueuedJob& part : parts) {
    if (part.time_left) end_ = sooner(end_, now + *part.time_left);
  }
  if (!end_) return next_question_.start(parts.empty() ? kMinute : kLongestPause);
  const Milliseconds until_due = *end_ - lead_ - now;
  if (until_due <= 0) return on_due_(std::max<Milliseconds>(0, (*end_ - now) / kSecond * kSecond));
  next_question_.start(std::min(until_due, std::clamp(until_due / 8, kShortestPause, kLongestPause)));
}

void Requeuer::finish(const std::string& resumed_from, const std::string& newest_checkpoint) const {
  if (const std::string reason = why_not_to_requeue(job_, resumed_from, newest_checkpoint); !reason.empty()) {
    return tell(as_own_lines(Error{format("job {} is not requeued: {}", job_.name, reason),
                                   "save a checkpoint when job.stop_requested is set, within --grace"}));
  }
  // Said first, as Slurm may end this process before scontrol has returned.
  tell(as_own_lines(format("requeueing job {}", job_.name)));
  if (const auto done = requeue(job_, environment_); !done) return tell(as_own_lines(done.error()));
  await_termination();
}

}  // namespace dlrun
