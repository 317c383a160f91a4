#include "os/background.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "os/event_loop.hpp"
#include "os/log_gaps.hpp"

namespace dlrun {

void run_detached(std::function<void()> work) { std::thread(std::move(work)).detach(); }

void BackgroundTasks::start(std::function<void()> work, std::function<void()> on_done) {
  run_detached([task = std::move(work), post = loop_mailbox(), owner = std::weak_ptr(pending_), id = ++count_] {
    task();
    post([owner, id] {
      if (const auto pending = owner.lock()) pending->extract(id).mapped()();
    });
  });
  pending_->emplace(count_, std::move(on_done));
}

struct BackgroundWriter::State {
  struct Piece {
    int descriptor;
    std::string bytes;
  };

  // The loop's own.
  Handlers handlers;
  std::size_t backlog = 0;
  std::size_t unwritten_pieces = 0;
  int last_error = 0;
  bool started = false;

  // Shared with the thread. Only the loop sets `abandoned`.
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Piece> pieces;
  bool abandoned = false;

  std::optional<Piece> wait_for_piece() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [this] { return abandoned || !pieces.empty(); });
    if (abandoned) return std::nullopt;
    Piece piece = std::move(pieces.front());
    pieces.pop_front();
    return piece;
  }

  void note_written(std::size_t size, int error) {
    backlog -= size;
    --unwritten_pieces;
    last_error = error;
    if (error != 0 && !abandoned) handlers.on_error(error);
    if (!abandoned) handlers.on_progress();
  }
};

BackgroundWriter::BackgroundWriter(Handlers handlers) : state_(std::make_shared<State>()) {
  state_->handlers = std::move(handlers);
}

BackgroundWriter::~BackgroundWriter() {
  const std::lock_guard lock(state_->mutex);
  state_->abandoned = true;
  state_->changed.notify_one();
}

void BackgroundWriter::write(int descriptor, std::string bytes) {
  if (!bytes.empty()) enqueue(descriptor, std::move(bytes));
}

void BackgroundWriter::finish(int descriptor) {
  if (state_->started) enqueue(descriptor, "");
}

void BackgroundWriter::enqueue(int descriptor, std::string bytes) {
  if (!std::exchange(state_->started, true)) {
    run_detached([state = state_, post = loop_mailbox()] {
      while (const auto piece = state->wait_for_piece()) {
        const int error = write_to_log(piece->descriptor, piece->bytes);
        post([state, size = piece->bytes.size(), error] { state->note_written(size, error); });
      }
    });
  }
  state_->backlog += bytes.size();

  // Short pieces are joined, so that a backlog of short lines costs neither a system call nor a heap block each.
  constexpr std::size_t kShort = 16384;
  std::unique_lock lock(state_->mutex);
  auto& pieces = state_->pieces;
  if (!pieces.empty() && pieces.back().descriptor == descriptor && pieces.back().bytes.size() + bytes.size() < kShort) {
    pieces.back().bytes += bytes;
  } else {
    pieces.push_back({descriptor, std::move(bytes)});
    ++state_->unwritten_pieces;
  }
  lock.unlock();
  state_->changed.notify_one();
}

std::size_t BackgroundWriter::backlog() const { return std::max(state_->backlog, state_->unwritten_pieces); }

bool BackgroundWriter::has_last_write_failed() const { return state_->last_error != 0; }

}  // namespace dlrun
