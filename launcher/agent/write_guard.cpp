#include "agent/write_guard.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "agent/installation.hpp"
#include "agent/private_folders.hpp"
#include "audit/audit.hpp"
#include "audit/paths.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "net/secret.hpp"
#include "os/background.hpp"
#include "os/paths.hpp"
#include "os/sockets.hpp"
#include "write_guard/patterns.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kPause = 20;
constexpr Milliseconds kTimeToSurvey = 5 * kSecond;
constexpr int kMostReadsAtOnce = 2048;  // More than the socket queues, so that this drains what was there.
constexpr std::size_t kMostBatchBytes = std::size_t{2} << 20U;
constexpr std::size_t kMostSeen = 32768;
constexpr std::size_t kMostStaticPrograms = 16;

std::optional<FileChange> change_of(guard::Operation operation) {
  using guard::Operation;
  // clang-format off
  switch (operation) {
    case Operation::kWrite:         return FileChange::kWrite;
    case Operation::kMakeDirectory: return FileChange::kMakeDirectory;
    case Operation::kRemove:        return FileChange::kRemove;
    case Operation::kRenameAway:    return FileChange::kRenameAway;
    case Operation::kRenameOnto:    return FileChange::kRenameOnto;
    case Operation::kMissRemove:    return FileChange::kMissRemove;
    case Operation::kMissRename:    return FileChange::kMissRename;
    default:                        return std::nullopt;
  }
  // clang-format on
}

// The kernel answers this from memory, whatever state the mounts are in.
std::map<std::uint64_t, Volume> own_volumes(const std::string& boot_id) {
  return read_volumes(read_small_file("/proc/self/mountinfo").value_or(""), boot_id);
}

}  // namespace

WriteGuard::WriteGuard(std::shared_ptr<const GuardSetup> setup, const JobSpec& job, NodePlan plan,
                       std::function<void(Report)> report)
    : setup_(std::move(setup)),
      job_(job),
      plan_(std::move(plan)),
      report_(std::move(report)),
      address_(format("dlrun-guard-{:016x}", random_id())),
      socket_(bind_abstract_datagrams(address_), [this] { receive(); }),
      volumes_(own_volumes(setup_->boot_id)),
      pause_([this] { send(); }),
      unmatched_(setup_->patterns),
      survey_limit_([this] { on_surveyed({.is_complete = false}); }) {
  socket_.want({.read = true});
  if (!setup_->patterns.empty()) {
    filter_ = Descriptor(must(memfd_create("dlrun-guard", MFD_CLOEXEC), "make a file in memory"));
    must(ftruncate(filter_.get(), guard::kFilterBytes), "make a file in memory");
  }
  if (!setup_->static_program.empty()) note_static_program(setup_->static_program);
  batch_.node = setup_->node;
  for (const auto& [device, volume] : volumes_) batch_.node->volumes.push_back(volume);
  send();
}

void WriteGuard::equip(int rank, Environment& environment) const {
  using guard::Field;
  std::string fields;
  const auto add = [&](Field field, const std::string& text) {
    fields += format("{}{}:{}", static_cast<char>(field), text.size(), text);
  };
  add(Field::kRank, std::to_string(rank));
  add(Field::kSocket, address_);
  add(Field::kWorkingDirectory, setup_->node.directory);
  if (filter_ && !writes_in_place(job_, plan_, rank)) {
    add(Field::kPrivateFolder, setup_->private_folder(rank));
    add(Field::kFilter, format("/proc/{}/fd/{}", getpid(), filter_.get()));
    for (const auto& pattern : setup_->patterns) {
      for (const auto& glob : pattern.resolved) add(Field::kPattern, glob);
    }
    for (const auto& glob : setup_->exempt) add(Field::kExempt, glob);
  }
  environment[guard::kVariable] = std::move(fields);
  add_preloaded_library(environment["LD_PRELOAD"], setup_->library);
}

void WriteGuard::receive() {
  static std::array<char, sizeof(guard::Report) + std::size_t{2} * PATH_MAX> buffer;
  for (int count = 0; count < kMostReadsAtOnce; ++count) {
    const auto size = receive_from_own_user(socket_.descriptor(), buffer.data(), buffer.size());
    if (!size) break;
    on_datagram({buffer.data(), *size});
  }
  send_soon();
}

void WriteGuard::on_datagram(std::string_view datagram) {
  guard::Report head{};
  if (datagram.size() <= sizeof head) return;
  std::memcpy(&head, datagram.data(), sizeof head);
  std::string path(datagram.substr(sizeof head));
  const auto rank = static_cast<int>(head.rank);
  if (rank < plan_.first_rank || rank >= plan_.first_rank + plan_.workers) return;
  if (head.operation == guard::Operation::kRunStatic) return note_static_program(path);
  if (head.operation == guard::Operation::kEscape || head.operation == guard::Operation::kLoseSight)
    return note_raw_rename(head.operation, path);
  if (const auto change = change_of(head.operation))
    note({std::move(path), volume_of(head.device), rank, *change, head.diverted});
}

void WriteGuard::note(Touch touch) {
  std::erase_if(unmatched_, [&](const GuardSetup::Pattern& pattern) {
    const auto covers = [&](const auto& glob) { return guard::matches(glob, touch.path, setup_->node.directory); };
    const bool matches = std::any_of(pattern.resolved.begin(), pattern.resolved.end(), covers);
    if (matches) batch_.matched_patterns.push_back(pattern.typed);
    return matches;
  });
  if (setup_->is_of_no_interest(touch.path)) return;
  Touch& latest = latest_[touch.rank];
  if (touch.change == FileChange::kRenameOnto && latest.change == FileChange::kRenameAway && !latest.diverted)
    touch.old_path = latest.path;
  latest = touch;

  const std::size_t hash = std::hash<std::string>()(
      format("{} {} {} {} {}", touch.rank, static_cast<int>(touch.change), touch.diverted, touch.path, touch.old_path));
  if (seen_.contains(hash)) return;
  if (batch_bytes_ > kMostBatchBytes) {
    ++batch_.dropped;
    return;
  }
  if (seen_.size() == kMostSeen) seen_.clear();
  seen_.insert(hash);
  batch_bytes_ += sizeof touch + touch.path.size() + touch.old_path.size();
  batch_.touches.push_back(std::move(touch));
}

void WriteGuard::note_static_program(const std::string& path) {
  // Python runs ldconfig, on Ubuntu ldconfig.real, only to find libraries. The loader, which ldd runs, does preload.
  for (const char* harmless : {"ldconfig*", "ld*.so*"}) {
    if (guard::matching::covers(harmless, name_of(path))) return;
  }
  if (static_programs_.size() == kMostStaticPrograms) return;
  if (!static_programs_.insert(path).second) return;
  report_(Warning{format("'{}' is statically linked and cannot be guarded: its writes are neither audited nor diverted",
                         printable(path))});
}

void WriteGuard::note_raw_rename(guard::Operation operation, const std::string& path) {
  const bool has_escaped = operation == guard::Operation::kEscape;
  if ((!has_escaped && setup_->is_of_no_interest(path)) || !raw_renames_told_.insert(operation).second) return;
  const std::string shown = show_path(path, setup_->node.directory);
  report_(Warning{format(
      "warning: {}\nhint: dlrun follows such calls only on x86-64 with Linux 5.11, glibc 2.34 and no sanitizer, and in "
      "the thread that made the temporary file; save such files on one rank only",
      has_escaped ? format("--writer-only could not divert '{}': a rank other than the writer replaced it with a raw "
                           "system call, and may so replace others",
                           shown)
                  : format("if a raw system call renames the temporary file '{}' or others like it, that is neither "
                           "audited nor diverted",
                           shown))});
}

// An automounter brings new devices, and Btrfs has some that are no mounts.
Volume WriteGuard::volume_of(std::uint64_t device) {
  if (!volumes_.contains(device)) volumes_.merge(own_volumes(setup_->boot_id));
  if (!volumes_.contains(device)) volumes_[device] = local_volume(setup_->boot_id, device);
  return volumes_.at(device);
}

void WriteGuard::send_soon() {
  const bool has_news = !batch_.touches.empty() || !batch_.matched_patterns.empty();
  if (has_news && batches_under_way_ == 0 && !pause_.is_running()) pause_.start(kPause);
}

void WriteGuard::send() {
  pause_.stop();
  batch_bytes_ = 0;
  ++batches_under_way_;
  report_(std::exchange(batch_, {}));
}

void WriteGuard::on_taken() {
  batches_under_way_ = std::max(batches_under_way_ - 1, 0);
  send_soon();
}

void WriteGuard::on_exit(int rank) {
  receive();
  const Touch& latest = latest_[rank];
  if (!latest.diverted && (latest.change == FileChange::kMissRemove || latest.change == FileChange::kMissRename))
    batch_.last_misses.push_back(latest);
  if (!batch_.touches.empty() || !batch_.last_misses.empty()) send();
}

void WriteGuard::finish(std::function<void()> on_done) {
  receive();
  socket_ = {};
  send();
  if (setup_->patterns.empty()) return;
  on_done_ = std::move(on_done);
  survey_limit_.start(kTimeToSurvey + kSecond);
  std::vector<int> ranks;
  for (int rank = plan_.first_rank; rank < plan_.first_rank + plan_.workers; ++rank) {
    if (!writes_in_place(job_, plan_, rank)) ranks.push_back(rank);
  }
  run_in_background([this, alive = std::weak_ptr(alive_), setup = setup_, ranks] {
    return [this, alive, survey = survey_private_folders(*setup, ranks, monotonic_now() + kTimeToSurvey)] {
      if (!alive.expired() && is_busy()) on_surveyed(survey);
    };
  });
}

void WriteGuard::on_surveyed(FolderSurvey survey) {
  survey_limit_.stop();
  batch_.survey = std::move(survey);
  send();
  std::exchange(on_done_, nullptr)();
}

}  // namespace dlrun
