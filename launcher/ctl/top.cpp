#include "ctl/top.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <mutex>

#include "base/format.hpp"
#include "ctl/top_table.hpp"
#include "os/background.hpp"
#include "os/own_lines.hpp"
#include "os/signals.hpp"
#include "os/spawn.hpp"

namespace dlrun::ctl {
namespace {

using Look = JobWatch::Look;

constexpr Milliseconds kPause = kSecond;
constexpr Milliseconds kLongestLook = 2 * kSecond;  // What takes longer is waiting, and no work.
constexpr Milliseconds kLateLook = 4 * kSecond;
constexpr int kSecondsForRates = 3;
constexpr int kTickMilliseconds = 100;

std::string ended(const std::string& id) { return format("job {} has ended", id); }

Result<std::string> plain_table(JobWatch& job, const std::string& status) {
  const TopTable first(status);
  if (!first.has_rates()) return first.as_text();
  sleep(kSecondsForRates);
  const Look second = job.look();
  return second && *second ? TopTable(**second).as_text() : first.as_text();
}

// Looks at the job on a thread, so that keys and signals work while it does not answer.
class Watcher {
 public:
  explicit Watcher(JobWatch job) : silence_(job.silence()) {
    run_detached([job = std::move(job), shared = shared_]() mutable { watch(job, *shared); });
  }

  // The newest look, or an error for one that is late. Each comes once.
  std::optional<Look> take_news() {
    const std::lock_guard lock(shared_->mutex);
    if (shared_->late_at && monotonic_now() >= *shared_->late_at) {
      shared_->late_at.reset();
      return silence_;
    }
    return std::exchange(shared_->look, std::nullopt);
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::optional<Look> look;
    std::optional<Milliseconds> late_at;
  };

  static void watch(JobWatch& job, Shared& shared) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);  // ncurses handles SIGWINCH.
    const auto post = [&](std::optional<Look> look, std::optional<Milliseconds> late_at) {
      const std::lock_guard lock(shared.mutex);
      if (look) shared.look = std::move(look);
      shared.late_at = late_at;
    };
    for (Milliseconds took = 0;;) {
      // A large job's head is left alone for most of the time.
      poll(nullptr, 0, static_cast<int>(std::max(kPause, 3 * std::min(took, kLongestLook))));
      const Milliseconds began = monotonic_now();
      post(std::nullopt, began + kLateLook);
      try {
        post(job.look(), std::nullopt);
      } catch (const std::exception& exception) {
        post(Error{exception.what()}, std::nullopt);
      }
      took = monotonic_now() - began;
    }
  }

  const Error silence_;
  const std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

class LiveTable {
 public:
  LiveTable(JobWatch job, Screen& screen, const std::string& status)
      : id_(job.id()), watcher_(std::move(job)), screen_(screen), table_(status) {}

  // Gives what to print once the terminal is restored.
  std::string run() {
    for (bool has_changed = true;; has_changed = false) {
      while (const auto signal = read_signal(signals_.get())) has_changed |= obey(signal->number);
      while (const auto key = screen_.read_key()) {
        if (key == Screen::Key::kQuit) return "";
        scroll(*key);
        has_changed = true;
      }
      if (const auto look = watcher_.take_news()) {
        if (*look && !**look) return table_.as_text() + ended(id_) + "\n";
        if (*look) table_ = TopTable(***look);
        if (!*look) table_.set_problem(look->error().message);
        has_changed = true;
      }
      if (has_changed) draw();
      if (!await_input()) return "";
    }
  }

 private:
  // Whether the screen must be drawn again.
  bool obey(int signal) {
    if (signal == SIGCHLD || is_ignored(signal)) return false;
    screen_.leave();
    succumb_to(signal);  // It returns after Ctrl-Z.
    return true;
  }

  void scroll(Screen::Key key) {
    using enum Screen::Key;
    const int page = table_.page_size(screen_.height());
    if (key == kUp || key == kDown) first_rank_ += key == kUp ? -1 : 1;
    if (key == kPageUp || key == kPageDown) first_rank_ += key == kPageUp ? -page : page;
    if (key == kHome || key == kEnd) first_rank_ = key == kHome ? 0 : last_first_rank();
    first_rank_ = std::clamp(first_rank_, 0, last_first_rank());
  }

  int last_first_rank() const { return std::max(0, table_.rank_count() - table_.page_size(screen_.height())); }

  // The place in the table is kept through a restart, while there are no ranks.
  void draw() {
    screen_.draw(table_.as_screen(screen_.width(), screen_.height(), std::min(first_rank_, last_first_rank())));
  }

  // For a tick at most. False if the terminal has gone.
  bool await_input() const {
    std::array sources{pollfd{STDOUT_FILENO, 0, 0}, pollfd{signals_.get(), POLLIN, 0},
                       pollfd{has_keyboard_ ? STDIN_FILENO : -1, POLLIN, 0}};
    poll(sources.data(), sources.size(), kTickMilliseconds);
    return ((sources[0].revents | sources[2].revents) & POLLHUP) == 0;
  }

  const std::string id_;
  Watcher watcher_;
  Screen& screen_;
  const Descriptor signals_ = open_signal_source();
  const bool has_keyboard_ = isatty(STDIN_FILENO) != 0;
  TopTable table_;
  int first_rank_ = 0;
};

}  // namespace

Result<std::string> top(JobWatch job) {
  const Look first = job.look();
  if (!first) return first.error();
  if (!*first) return Error{ended(job.id())};
  if (isatty(STDOUT_FILENO) == 0 || lookup(current_environment(), "TERM").value_or("dumb") == "dumb")
    return plain_table(job, **first);
  block_signals();
  const auto screen = Screen::open();
  if (screen) return LiveTable(std::move(job), **screen, **first).run();
  write_all(STDERR_FILENO, lines_of("dlrun-ctl", screen.error()));
  return plain_table(job, **first);
}

}  // namespace dlrun::ctl
