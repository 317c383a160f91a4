#include "head/journal_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>

#include "base/format.hpp"
#include "os/background.hpp"
#include "os/paths.hpp"
#include "os/random.hpp"
#include "output/files.hpp"
#include "record/folders.hpp"

namespace dlrun {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kLongestWait(500);
constexpr std::chrono::seconds kSyncPause(1);
constexpr unsigned kShortJobsForOnePruning = 32;

// Closing a file can block on a stalled file system. With a table of its own, this thread's files are not closed by
// each child that the head starts, and a thread that is stuck does not keep the user's streams open.
void leave_descriptor_table() {
  constexpr unsigned kUnshare = 2;  // CLOSE_RANGE_UNSHARE
  constexpr long kCloseRange = 436;
  syscall(kCloseRange, 0U, ~0U, kUnshare);
}

// At the user's limit of processes, the job matters more than its journal.
bool try_detached(std::function<void()> work) try {
  run_detached(std::move(work));
  return true;
} catch (const std::system_error&) {
  return false;
}

}  // namespace

struct JournalFile::State {
  std::string folder;
  std::function<void()> on_made;
  std::atomic<bool> exists = false;

  std::mutex mutex;
  std::condition_variable changed;
  std::string text;
  bool is_replaced = true;  // The file is not the beginning of `text`.
  bool has_news = true;
  bool is_abandoned = false;
  std::optional<Clock::time_point> busy_since = Clock::now();
  std::weak_ptr<Descriptor> unsynced;  // Only the threads may close it, and not under the lock.

  void note_news() {
    has_news = true;
    if (!busy_since) busy_since = Clock::now();
    changed.notify_all();
  }
};

// Two threads, so that no line waits for a sync. A job of a moment needs only the first.
class JournalFile::Writer {
 public:
  explicit Writer(std::shared_ptr<State> state) : state_(std::move(state)) {}

  void run() {
    leave_descriptor_table();
    State& state = *state_;
    const auto has_work = [&] { return state.has_news || state.is_abandoned; };
    const bool prunes_at_once = random_value<unsigned>() % kShortJobsForOnePruning == 0;
    std::optional keeper_time = Clock::now() + (prunes_at_once ? std::chrono::seconds(0) : kSyncPause);
    std::unique_lock lock(state.mutex);
    while (!state.is_abandoned) {
      if (keeper_time && Clock::now() >= *keeper_time) {
        keeper_time.reset();
        try_detached([shared = state_] { keep(*shared); });
      }
      if (state.has_news) {
        write_news(lock);
      } else if (keeper_time) {
        state.changed.wait_until(lock, *keeper_time, has_work);
      } else {
        state.changed.wait(lock, has_work);
      }
    }
  }

 private:
  static void keep(State& state) {
    remove_old_records(parent_of(state.folder));
    for (bool is_first = true;; is_first = false) {
      std::unique_lock lock(state.mutex);
      state.changed.wait(lock, [&] { return !state.unsynced.expired() || state.is_abandoned; });
      if (state.is_abandoned) return;
      const auto file = std::exchange(state.unsynced, {}).lock();
      lock.unlock();
      if (file) sync_descriptor(file->get());
      if (is_first) sync_folder(state.folder);
      std::this_thread::sleep_for(kSyncPause);
    }
  }

  void write_news(std::unique_lock<std::mutex>& lock) {
    State& state = *state_;
    const bool is_whole = std::exchange(state.is_replaced, false);
    const std::string bytes = state.text.substr(is_whole ? 0 : written_);
    state.has_news = false;
    state.busy_since = Clock::now();
    lock.unlock();
    const bool has_failed = is_whole && !write_whole(bytes);
    if (!is_whole) append(bytes);
    lock.lock();
    state.is_replaced |= has_failed;
    state.unsynced = file_;
    if (!state.has_news) state.busy_since.reset();
    state.changed.notify_all();
  }

  void append(std::string_view bytes) {
    written_ += bytes.size();
    write_and_consume(file_->get(), bytes);
    written_ -= bytes.size();
  }

  // A former head may still have the old file open, and what it writes is then lost with that file.
  bool write_whole(const std::string& text) {
    if (!has_folder_ && !make_record_folder(state_->folder)) return false;
    if (!std::exchange(has_folder_, true)) state_->on_made();
    const std::string path = resolve_path(state_->folder, kJournalName);
    const auto create = [](const std::string& name) {
      return Descriptor(open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
    };
    Descriptor file = create(path);
    const bool is_new = static_cast<bool>(file);
    if (!is_new) {
      const std::string draft = format("{}.{:08x}.tmp", path, random_value<std::uint32_t>());
      file = create(draft);
      if (!file || write_all(file.get(), text) != 0 || sync_descriptor(file.get()) != 0 || is_abandoned() ||
          std::rename(draft.c_str(), path.c_str()) != 0) {
        unlink(draft.c_str());
        return false;
      }
    }
    file_ = std::make_shared<Descriptor>(std::move(file));
    written_ = is_new ? 0 : text.size();
    if (is_new) append(text);
    state_->exists = true;
    flock(file_->get(), LOCK_SH | LOCK_NB);  // For remove_old_records.
    return true;
  }

  bool is_abandoned() const {
    const std::lock_guard lock(state_->mutex);
    return state_->is_abandoned;
  }

  std::shared_ptr<State> state_;
  std::shared_ptr<Descriptor> file_;
  std::size_t written_ = 0;
  bool has_folder_ = false;
};

JournalFile::JournalFile(const std::string& folder, std::string text, std::function<void()> on_made)
    : state_(std::make_shared<State>()) {
  state_->folder = folder;
  state_->text = std::move(text);
  state_->on_made = std::move(on_made);
  if (!try_detached([state = state_] { Writer(state).run(); })) state_->is_abandoned = true;
}

JournalFile::~JournalFile() {
  const std::lock_guard lock(state_->mutex);
  state_->is_abandoned = true;
  state_->changed.notify_all();
}

void JournalFile::append(std::string_view lines) {
  const std::lock_guard lock(state_->mutex);
  state_->text += lines;
  state_->note_news();
}

void JournalFile::replace(std::string text) {
  const std::lock_guard lock(state_->mutex);
  state_->text = std::move(text);
  state_->is_replaced = true;
  state_->note_news();
}

bool JournalFile::exists() const { return state_->exists; }

void JournalFile::flush() const {
  std::unique_lock lock(state_->mutex);
  if (state_->busy_since && !state_->is_abandoned)
    state_->changed.wait_until(lock, *state_->busy_since + kLongestWait, [this] { return !state_->busy_since; });
}

}  // namespace dlrun
