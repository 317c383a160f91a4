#include "head/requeuer.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ctime>

#include "base/format.hpp"
#include "net/secret.hpp"
#include "os/sockets.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kShortestPause = kSecond;
constexpr Milliseconds kLongestPause = 5 * kMinute;
constexpr Milliseconds kTimeToAnswer = 10 * kSecond;
constexpr Milliseconds kPauseForOtherRuns = 250;
constexpr Milliseconds kTimeForSlurmToEndJob = 10 * kSecond;

// Returns whether SIGTERM has come.
bool await_termination(Milliseconds limit) {
  sigset_t terminate;
  sigemptyset(&terminate);
  sigaddset(&terminate, SIGTERM);
  const timespec span{limit / kSecond, limit % kSecond * 1'000'000};
  return TEMP_FAILURE_RETRY(sigtimedwait(&terminate, nullptr, &span)) == SIGTERM;
}

}  // namespace

// check_requeue has passed.
Requeuer::Requeuer(const Launch& launch, std::function<void(Milliseconds)> on_due)
    : lead_(requeue_lead(launch.settings.timeouts.grace)),
      on_due_(std::move(on_due)),
      job_(*own_batch_job(environment_)),
      address_(format("dlrun-requeue/{}/{}/", geteuid(), short_digest(job_.name))),
      presence_(listen_on_abstract_address(format("{}run/{:x}", address_, random_id()))),
      next_question_([this] { ask(); }),
      timeout_([this] { decide(); }) {
  if (auto query = queue_query("--jobs=" + job_.name, environment_)) query_ = std::move(*query);
  if (launch.end_time) end_ = monotonic_now() + (*launch.end_time - std::time(nullptr)) * kSecond;
  next_question_.start(0);
}

void Requeuer::close() {
  if (answer_) kill(-squeue_, SIGKILL);
  answer_ = {};
  answer_text_.clear();
  next_question_.stop();
  timeout_.stop();
}

// The BootstrapSet reaps every child.
void Requeuer::ask() {
  if (!query_) return decide();
  const Descriptor null = open_null();
  Pipe output = make_pipe();
  squeue_ = spawn(*query_, {null.get(), output.write_end.get(), null.get()}).pid;
  answer_ = Watch(std::move(output.read_end), [this] { read_answer(); });
  answer_.want({.read = true});
  timeout_.start(kTimeToAnswer);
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

// The requeue would cut their saves short. False if the job has been ended meanwhile, as by their own requeue.
bool Requeuer::await_other_runs() {
  const auto is_alive = [](const std::string& address) { return static_cast<bool>(call_own_user(address)); };
  const Milliseconds latest = end_.value_or(monotonic_now()) - kTimeToAnswer;
  while (monotonic_now() < latest && std::ranges::any_of(list_abstract_addresses(address_ + "run/"), is_alive)) {
    if (await_termination(kPauseForOtherRuns)) return false;
  }
  return true;
}

void Requeuer::finish(bool has_saved, bool has_resumed, const std::function<void(FinalNotice)>& tell) {
  presence_.close();
  if (const std::string reason = why_not_to_requeue(job_, has_saved, has_resumed); !reason.empty()) {
    return tell({Error{format("job {} is not requeued: {}", job_.name, reason),
                       "save more often, or on SIGTERM within --grace"}});
  }
  if (!await_other_runs()) return;
  const Descriptor turn = try_abstract_address(address_ + "turn");  // Empty if another run requeues the job.
  if (turn) {
    // Said first, as Slurm may end this process before scontrol has returned.
    tell({format("requeueing job {}", job_.name)});
    if (const auto done = requeue(job_, environment_); !done) return tell({done.error()});
  }
  // Slurm ends a requeued job with SIGTERM. Leaving sooner would let the script go on as if the training were over.
  await_termination(kTimeForSlurmToEndJob);
}

}  // namespace dlrun
