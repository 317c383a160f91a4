#include "output/lease.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <mutex>

#include "base/format.hpp"
#include "base/text.hpp"
#include "checkpoints/names.hpp"
#include "os/paths.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"
#include "output/formats.hpp"
#include "output/threads.hpp"

namespace dlrun {
namespace {

std::optional<std::int64_t> number_of(std::string_view name) {
  constexpr std::size_t kMostDigits = 18;
  return name.starts_with('0') || name.size() > kMostDigits ? std::nullopt : parse_natural(name);
}

}  // namespace

std::string lease_folder(const std::string& root) { return own_path(root, "claims"); }

std::string lease_path(const std::string& folder, std::int64_t number) { return format("{}/{}", folder, number); }

Result<LeaseFiles> read_leases(const std::string& folder) {
  constexpr std::size_t kLargestLease = 65536;
  std::vector<std::string> names;
  if (const int failure = list_folder(folder, names); failure != 0 && !is_gone(failure)) {
    return file_error("list", folder, failure);
  }
  LeaseFiles leases;
  for (const auto& name : names) {
    const auto number = number_of(name);
    if (!number) continue;
    const std::string path = lease_path(folder, *number);
    std::string content;
    const int failure = read_file(path, kLargestLease, content);
    if (failure != 0 && !is_gone(failure)) return file_error("read", path, failure);
    if (failure == 0) leases.emplace(*number, std::move(content));
  }
  return leases;
}

std::string boot_id() { return std::string(trim(read_small_file("/proc/sys/kernel/random/boot_id").value_or(""))); }

namespace {

// Also removes the probes of killed nodes.
void remove_older_leases(const std::string& folder, std::int64_t number) {
  for (const auto& name : list_directory(folder)) {
    if (number_of(name).value_or(number) < number || name.starts_with(kProbePrefix)) {
      remove_file(resolve_path(folder, name));
    }
  }
}

enum class Lock { kHeld, kFree, kUnknown };

Lock test_lock(const std::string& path) {
  const Descriptor file = open_file(path, O_RDONLY);
  if (!file) return Lock::kUnknown;
  // Shared, so that two who look do not take each other for the owner.
  if (flock(file.get(), LOCK_SH | LOCK_NB) != 0) return errno == EWOULDBLOCK ? Lock::kHeld : Lock::kUnknown;
  flock(file.get(), LOCK_UN);  // Closing is not enough if another thread has just forked.
  return Lock::kFree;
}

std::string describe_owner(const std::string& content) {
  const auto record = decode_lease(content);
  return record ? format("job {} on {}", printable(record->owner.job), printable(record->owner.host)) : "another job";
}

Error in_use(const std::string& root, const std::string& content) {
  return {format("the output directory {} is in use by {}", quote(root), describe_owner(content)),
          "wait for that job to end or stop it, or choose another directory"};
}

std::int64_t device_of(const std::string& folder) {
  struct stat status {};
  return stat(folder.c_str(), &status) == 0 ? static_cast<std::int64_t>(status.st_dev) : 0;
}

enum class Liveness { kAlive, kDead, kLookAgain };

// Judges the owner of the highest of `leases`.
Liveness judge(const std::string& root, const LeaseFiles& leases, const Owner& asker, const LeaseTerms& terms,
               const std::function<void(const std::string&)>& on_wait) {
  const std::string folder = lease_folder(root);
  const auto& [number, content] = *leases.rbegin();
  const auto record = decode_lease(content);
  // The head has given that node up. If it lives on, it fails to confirm its lease.
  if (record && is_earlier_attempt(record->owner.job, asker.job)) return Liveness::kDead;
  const bool same_job = record && record->owner.job == asker.job;
  // Containers on one machine may each have a mount of their own, with locks of its own.
  const bool same_locks = record && !record->boot.empty() && record->boot == boot_id() &&
                          (record->device == 0 || record->device == device_of(folder));

  Backoff leaving(same_job && record->owner.agent != asker.agent ? 0 : terms.leaving);
  Backoff expiry(terms.expiry);
  Backoff silence(terms.leaving);  // A lease without content is most likely just being made.
  bool told = same_job || !on_wait;
  for (bool last_look = false;;) {
    const Lock lock = test_lock(lease_path(folder, number));
    const auto now = read_leases(folder);
    if (!now || now->empty() || now->rbegin()->first != number) return Liveness::kLookAgain;
    if (const std::string& latest = now->rbegin()->second; latest != content) {
      const auto renewed = decode_lease(latest);
      return record && renewed && renewed->token == record->token ? Liveness::kAlive : Liveness::kLookAgain;
    }
    if (lock == Lock::kHeld) {
      if (!leaving.wait()) return Liveness::kAlive;
    } else if (last_look || (lock == Lock::kFree && same_locks)) {
      return Liveness::kDead;
    } else if (record || !silence.wait()) {
      if (!std::exchange(told, true)) {
        on_wait(format("{} was claimed by {}; waiting up to {} to see whether it still runs", quote(root),
                       describe_owner(content), describe_duration(terms.expiry)));
      }
      last_look = !expiry.wait();
    }
  }
}

}  // namespace

std::optional<Error> find_live_lease(const std::string& root, const LeaseTerms& terms) {
  const auto leases = read_leases(lease_folder(root));
  if (!leases || leases->empty() || judge(root, *leases, {}, terms, {}) != Liveness::kAlive) return std::nullopt;
  return in_use(root, leases->rbegin()->second);
}

struct Lease::State {
  std::string root;
  LeaseTerms terms;
  LeaseRecord record;       // After the start, only the thread changes it, and only the beat.
  std::int64_t number = 0;  // 0 when it is not held.
  Descriptor lock;
  std::atomic<bool> written = false;
  pid_t process = getpid();

  std::thread renewer;
  std::mutex mutex;
  std::condition_variable released_changed;
  bool released = false;

  std::string path() const { return lease_path(lease_folder(root), number); }

  // Not by decoding, as a read may overlap a renewal.
  bool is_own(const LeaseFiles& leases) const {
    const auto found = leases.find(number);
    if (found == leases.end()) return false;
    return found->second.find(record.token) != std::string::npos || (!written && found->second.empty());
  }

  // A fresh open and close each time is what makes NFS send it.
  int write_beat() {
    ++record.beat;
    const int failure = write_file(path(), 0, encode_lease(record), Durable::kNo);
    if (failure == 0) written = true;
    return failure;
  }

  // Makes the next file after `dead`. False if someone else was quicker.
  Result<bool> take_next(const LeaseFiles& dead) {
    const std::string folder = lease_folder(root);
    number = dead.empty() ? 1 : dead.rbegin()->first + 1;
    written = false;
    lock = open_file(path(), O_WRONLY | O_CREAT | O_EXCL);
    if (!lock) {
      const int failure = errno;
      number = 0;
      if (failure == EEXIST) return false;
      return file_error("write in the output directory", root, failure);
    }
    int locked = 0;  // Someone may be testing the lock.
    for (Backoff backoff(terms.leaving); (locked = flock(lock.get(), LOCK_EX | LOCK_NB)) != 0;) {
      if (errno != EWOULDBLOCK || !backoff.wait()) break;
    }
    record.boot = locked == 0 ? boot_id() : "";
    record.device = device_of(folder);
    int failure = write_beat();

    // Numbers start again after a release, so a lower file may be a new lease too.
    const auto now = read_leases(folder);
    if (!now) return now.error();
    if (!is_own(*now)) return false;
    for (const auto& [other, content] : *now) {
      const auto known = dead.find(other);
      if (other != number && (known == dead.end() || known->second != content)) return false;
    }
    remove_older_leases(folder, number);
    if (failure != 0) failure = write_beat();  // That may have made room.
    const bool is_full = failure == ENOSPC || failure == EDQUOT;
    if (failure != 0 && !(is_full && terms.on_full_disk)) {
      return file_error("write in the output directory", root, failure);
    }
    return true;
  }

  void renew_until_released() {
    std::unique_lock guard(mutex);
    while (!released_changed.wait_for(guard, std::chrono::milliseconds(terms.beat), [this] { return released; })) {
      const auto leases = read_leases(lease_folder(root));
      if (leases && is_own(*leases)) write_beat();
    }
  }

  void release() {
    if (number == 0) return;
    const auto leases = read_leases(lease_folder(root));
    const int failure = leases && is_own(*leases) ? remove_file(path()) : 0;
    flock(lock.get(), LOCK_UN);  // A forked child may share the descriptor.
    lock.close();
    if (failure != 0) remove_file(path());  // Without rename, FUSE cannot remove an open file.
    number = 0;
  }
};

Lease::Lease(std::shared_ptr<State> state) : state_(std::move(state)) {}

Result<std::shared_ptr<Lease>> Lease::take(const std::string& root, const Owner& owner,
                                           const std::function<void(const std::string&)>& on_wait,
                                           const LeaseTerms& terms) {
  const std::string folder = lease_folder(root);
  if (auto made = make_folders(folder); !made) return made.error();
  const auto state = std::make_shared<State>();
  state->root = root;
  state->terms = terms;
  state->record = {.owner = owner, .token = random_name()};
  std::shared_ptr<Lease> lease(new Lease(state));

  constexpr int kMostRounds = 40;
  Backoff contest(kHour);
  for (int round = 0; round < kMostRounds; ++round, contest.wait()) {
    const auto leases = read_leases(folder);
    if (!leases) return leases.error();
    const Liveness verdict = leases->empty() ? Liveness::kDead : judge(root, *leases, owner, terms, on_wait);
    if (verdict == Liveness::kLookAgain) continue;
    if (verdict == Liveness::kAlive) {
      const std::string& content = leases->rbegin()->second;
      const auto holder = decode_lease(content);
      if (!holder || holder->owner.job != owner.job || holder->owner.agent == owner.agent) return in_use(root, content);
      state->record.owner = holder->owner;
      return lease;
    }

    const auto won = state->take_next(*leases);
    if (!won) return won.error();
    if (!*won) {
      state->release();
      refresh_folder(folder);
      continue;
    }
    // Made now, so that marking needs no room later.
    static_cast<void>(make_folders(own_path(root, kMarkFolder)));
    state->renewer = start_quiet_thread([state] { state->renew_until_released(); });
    if (state->renewer.joinable()) return lease;
    return Error{format("cannot start a thread to renew the claim on {}", quote(root)),
                 "check the limits on processes and memory (ulimit -u, ulimit -v)"};
  }
  return Error{format("cannot claim the output directory {}: its claims keep changing", quote(root)),
               "give each job a directory of its own, for example with %j in its name"};
}

Lease::~Lease() {
  // A forked child has no thread to stop. That thread's share keeps the state from being destroyed there.
  if (getpid() != state_->process) {
    state_->lock.close();
    return;
  }
  if (state_->renewer.joinable()) {
    {
      const std::lock_guard guard(state_->mutex);
      state_->released = true;
    }
    state_->released_changed.notify_one();
    state_->renewer.join();
  }
  state_->release();
}

bool Lease::is_held() const { return state_->number != 0; }

const Owner& Lease::owner() const { return state_->record.owner; }

Result<> Lease::confirm() const {
  // A higher file may be that of a rival who is about to back off.
  for (Backoff backoff(state_->terms.leaving);;) {
    const auto leases = read_leases(lease_folder(state_->root));
    if (!leases) return leases.error();
    if (leases->empty()) {
      return Error{format("this job's claim on the output directory {} is gone", quote(state_->root)),
                   "do not move or remove the directory or its .dlrun while a job runs"};
    }
    const auto& [highest, content] = *leases->rbegin();
    if (!is_held()) {  // Another agent holds it for the job.
      const auto holder = decode_lease(content);
      if (holder && holder->owner.job == owner().job) return Done{};
    }
    const bool is_own = state_->is_own(*leases);
    if (is_own && highest == state_->number) return Done{};
    if ((is_held() && !is_own) || !backoff.wait()) {
      return Error{format("{} has taken over the output directory {}", describe_owner(content), quote(state_->root)),
                   "this job stalled for so long that it seemed dead; run one job at a time in a directory"};
    }
  }
}

}  // namespace dlrun
