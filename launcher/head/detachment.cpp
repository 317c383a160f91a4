#include "head/detachment.hpp"

#include <algorithm>
#include <csignal>

#include "base/format.hpp"
#include "base/text.hpp"
#include "ctl/protocol.hpp"
#include "os/paths.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kPause = 20;
constexpr Milliseconds kTimeForInput = 3 * kSecond;
constexpr Milliseconds kTimeForDisk = 2 * kSecond;
constexpr Milliseconds kTimeToInspect = 2 * kSecond;

Fields as_answer(const Error& error) { return {"error", error.message, error.hint}; }

}  // namespace

Detachment::Detachment(Head& head, const Controller& controller, KeptOutput& output, Farewell& farewell,
                       Handlers handlers)
    : head_(head),
      launch_(head.launch()),
      controller_(controller),
      output_(output),
      farewell_(farewell),
      handlers_(std::move(handlers)),
      stage_(head.front() == nullptr ? Stage::kDetached : Stage::kAttached) {}

void Detachment::begin() {
  if (stage_ != Stage::kAttached) return;
  if (launch_.detaching.at_start || launch_.settings.timeouts.rejoin > 0) routes_.write(launch_.detaching.at_start);
  if (!launch_.detaching.at_start) return;
  head_.keep_output(output_);
  enter(Stage::kAwaitsWorkers);
}

// The output of workers that have come and gone is in the log, and the user needs the id to read it.
void Detachment::on_concluded(const Outcome& outcome) {
  if (stage_ == Stage::kAttached || stage_ == Stage::kDetached) return;
  const bool have_run = outcome.cause
                            ? outcome.cause->kind != Cause::Kind::kSpawn && controller_.attempt().has_launched()
                            : !outcome.failure;
  if (stage_ == Stage::kAwaitsWorkers ? have_run : head_.keeps_output()) {
    head_.replace_terminal(output_);
    return release_front(FrontRelease::Sequel::kExit, own_host_name(), nullptr);
  }
  answer_callers(as_answer({"the job has ended"}));
  enter(Stage::kAttached);
}

// A head that has abandoned the log cannot tell whether the job goes on elsewhere.
void Detachment::finish() {
  if (!output_.is_abandoned()) routes_.remove();
}

bool Detachment::serve(const Fields& request, const Answer& answer) {
  if (request == Fields{"detach"}) {
    serve_detach(answer);
  } else if (request.size() == 4 && request[0] == "output") {
    serve_output(request, answer);
  } else if (request.size() == 2 && request[0] == "interrupt") {
    const int signal = parse_in_range(request[1], 0, NSIG).value_or(0);
    answer({"ok", ""});
    if (signal == SIGUSR1 || signal == SIGUSR2) head_.obey(UserSignal{signal});
    if (signal == SIGINT || signal == SIGTERM) head_.obey(StopJob{signal});
  } else {
    return false;
  }
  return true;
}

void Detachment::serve_detach(const Answer& answer) {
  if (stage_ == Stage::kDetached) {
    last_detach_ = format("{:x}", random_id());
    output_.wake_readers();
    return answer({"ok", format("job {} is detached\n", launch_.settings.job.id)});
  }
  if (const auto error = obstacle()) return answer(as_answer(*error));
  if (stage_ == Stage::kAwaitsWorkers || has_told_of_input_)
    return answer({"ok", format("job {} has --detach, and will be detached shortly\n", launch_.settings.job.id)});
  callers_.push_back(answer);
  if (stage_ == Stage::kAttached) enter(Stage::kAwaitsInput);
}

std::optional<Error> Detachment::obstacle() const {
  if (launch_.detaching.obstacle) return launch_.detaching.obstacle;
  if (head_.has_concluded()) return Error{"the job has ended"};
  if (head_.front()->is_debugging())
    return Error{"a rank is in the debugger, which would quit without the terminal", "let it continue first"};
  return std::nullopt;
}

void Detachment::serve_output(const Fields& request, const Answer& answer) {
  if (!head_.keeps_output()) {
    const auto& obstacle = launch_.detaching.obstacle;
    return answer(
        as_answer({format("job {} is not detached, so its output goes where dlrun's stdout and stderr lead",
                          launch_.settings.job.id),
                   obstacle ? "" : "dlrun-ctl detach frees its terminal, and keeps the output from then on"}));
  }
  const std::int64_t offset =
      parse_natural(request[1]).value_or(std::max<std::int64_t>(output_.file().end() - kRecentOutput, 0));
  const bool has_record = request[3].starts_with(kLocalReader) && output_.file().trouble().empty();
  const std::string reader = has_record ? "" : request[3];
  farewell_.on_request(reader);
  const bool waits = request[2] == "wait" && (reader.empty() || !farewell_.is_log_complete());
  output_.read(offset, waits ? kLongestPoll : 0, [this, answer, reader](LogPiece piece) {
    if (output_.is_abandoned()) return answer(no_head_answer());
    const std::string closing = farewell_.closing_for(reader, piece.offset + std::ssize(piece.bytes));
    answer({"ok", std::to_string(piece.offset), std::move(piece.bytes), std::to_string(output_.file().end()),
            last_detach_, closing});
  });
}

void Detachment::enter(Stage stage) {
  stage_ = stage;
  stage_began_ = monotonic_now();
  good_looks_ = 0;
  timer_.start(0);
}

void Detachment::advance() {
  if (stage_ == Stage::kAwaitsWorkers) return await_workers();
  if (stage_ == Stage::kAwaitsInput) return await_input();
  if (stage_ != Stage::kAwaitsDisk) return;
  // If the log cannot be written, the terminal is the place to say so.
  if ((!output_.file().is_settled() || routes_.is_busy()) && monotonic_now() < stage_began_ + kTimeForDisk)
    return timer_.start(kPause);
  enter(Stage::kReady);
  handlers_.on_ready();
}

// A node may yet refuse, or fail to start a rank, after it has had its order. It looks twice, as a rank has a
// process before its exec has succeeded.
void Detachment::await_workers() {
  const Attempt& attempt = controller_.attempt();
  if (attempt.number() > 0) return enter(Stage::kAwaitsInput);
  if (!attempt.is_steady()) return timer_.start(kPause);
  timer_.start(2 * kTimeToInspect);
  handlers_.inspect_ranks(kTimeToInspect, [this](const Inspection& found) {
    if (stage_ != Stage::kAwaitsWorkers) return;
    const Attempt& now = controller_.attempt();
    good_looks_ = now.is_steady() && found.ranks.size() >= now.running_ranks().size() ? good_looks_ + 1 : 0;
    good_looks_ == 2 ? enter(Stage::kAwaitsInput) : timer_.start(kPause);
  });
}

// It looks twice, as the front may be between reading a piece of stdin and passing it on.
void Detachment::await_input() {
  const bool is_late = monotonic_now() >= stage_began_ + kTimeForInput;
  const int reader = launch_.settings.job.streams.input_rank.value_or(0);
  good_looks_ = head_.front()->has_input_left() ? 0 : good_looks_ + 1;
  if (!launch_.detaching.at_start) {
    auto error = obstacle();
    if (is_late && good_looks_ == 0) {
      error = {format("rank {} has yet to read the rest of dlrun's stdin, which a detach would cut off", reader),
               "try again later; start a job that needs no stdin with --stdin none"};
    }
    if (error) {
      answer_callers(as_answer(*error));
      return enter(Stage::kAttached);
    }
  } else if (is_late && good_looks_ == 0 && !std::exchange(has_told_of_input_, true)) {
    head_.say(Verbosity::kQuiet,
              format("--detach waits for rank {} to read the rest of stdin; --stdin none avoids that", reader));
  }
  if (good_looks_ < 2) return timer_.start(kPause);
  if (!head_.keeps_output()) {
    head_.keep_output(output_);
    output_.receive(Notice{Verbosity::kNormal, "the job was detached here; earlier output went to its terminal"});
  }
  routes_.write(true);
  enter(Stage::kAwaitsDisk);
}

void Detachment::release_front(FrontRelease::Sequel sequel, const std::string& host, std::function<void()> on_done) {
  if (std::exchange(stage_, Stage::kDetached) == Stage::kDetached) {
    if (on_done) on_done();
    return;
  }
  const std::string& id = launch_.settings.job.id;
  std::string news = format("job {0} is detached; dlrun-ctl attach {0} comes back to it", id);
  if (host == own_host_name() && !launch_.settings.one_machine &&
      (!launch_.settings.has_successors || launch_.settings.may_move)) {
    const bool has_allocation = launch_.transport.via == Via::kSrun && !launch_.transport.allocate;
    news += format("\n{} runs the job, and must stay up{}", host, has_allocation ? ", as must the allocation" : "");
  }
  FrontRelease release{sequel};
  if (sequel == FrontRelease::Sequel::kExit) {
    if (launch_.detaching.at_start) release.output = id + "\n";
    if (launch_.style.verbosity != Verbosity::kQuiet || !launch_.detaching.at_start) release.notice = news;
  }
  const std::string& trouble = output_.file().trouble();
  answer_callers({"ok", format("{}\n{}", news, trouble.empty() ? "" : trouble + "\n")});
  head_.release_front(std::move(release), std::move(on_done));
}

void Detachment::answer_callers(const Fields& fields) {
  for (const Answer& answer : std::exchange(callers_, {})) answer(fields);
}

}  // namespace dlrun
