// The agent's side of the write guard (env/write_guard), for one attempt. It puts the library into the ranks, passes
// their reports on without repeats, and in the end looks through their private folders.
//
// A rank waits while the socket's queue is full, so the socket is always read. One batch is under way at a time, and
// what does not fit into the next is counted and dropped.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <set>
#include <unordered_set>

#include "audit/audit.hpp"
#include "audit/paths.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "features/write_guard/setup.hpp"
#include "machine/installation.hpp"
#include "net/secret.hpp"
#include "os/background.hpp"
#include "os/paths.hpp"
#include "os/sockets.hpp"
#include "workers/feature.hpp"
#include "write_guard/contract.hpp"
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

class WriteGuard : public Feature {
 public:
  explicit WriteGuard(NodeContext& context) : context_(context) {}

  void serve(const Hold& hold) override;
  void equip(int local_rank, Command& command) override;
  void on_exit(int local_rank, int wait_status) override;
  void on_hook_frame(int local_rank, const Fields& fields) override;
  void finish(const Hold& hold) override;
  void on_taken();

 private:
  void begin(GuardSetup setup);
  void receive();
  void on_datagram(std::string_view datagram);
  bool see_through_stage(Touch& touch);
  void note(Touch touch);
  void note_static_program(const std::string& path);
  void note_raw_rename(guard::Operation operation, const std::string& path);
  Volume volume_of(std::uint64_t device);
  void send_soon();
  void send();
  void on_surveyed(FolderSurvey survey);

  NodeContext& context_;
  std::shared_ptr<const GuardSetup> setup_;  // Null until the ranks are about to start.
  std::string address_;
  Watch socket_;
  Descriptor filter_;
  std::map<std::uint64_t, Volume> volumes_;

  Writes batch_;
  std::size_t batch_bytes_ = 0;
  int batches_under_way_ = 0;
  Timer pause_{[this] { send(); }};
  std::unordered_set<std::size_t> seen_;  // Hashes.
  std::map<int, Touch> latest_;           // By rank.
  std::vector<GuardSetup::Pattern> unmatched_;
  std::set<std::string> static_programs_;
  std::set<guard::Operation> raw_renames_told_;
  std::map<std::string, std::string> stages_;  // Their targets.
  std::set<int> publishing_;                   // Ranks whose latest change was to rename something hidden away.

  Hold hold_;
  Timer survey_limit_{[this] { on_surveyed({.is_complete = false}); }};
  BackgroundTasks background_;
};

void WriteGuard::serve(const Hold& hold) {
  const auto make_setup = [job = context_.job, node = context_.node, command = context_.command,
                           scratch = context_.scratch, attempt = context_.world.attempt] {
    return make_guard_setup(job, node, command, scratch, attempt);
  };
  background_.run(make_setup, [this, hold](GuardSetup setup) {
    if (!context_.is_stopping) begin(std::move(setup));
  });
}

void WriteGuard::begin(GuardSetup setup) {
  setup_ = std::make_shared<GuardSetup>(std::move(setup));
  unmatched_ = setup_->patterns;
  volumes_ = own_volumes(setup_->boot_id);
  address_ = format("dlrun-guard-{:016x}", random_id());
  socket_ = Watch(bind_abstract_datagrams(address_), [this] { receive(); });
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

void WriteGuard::equip(int local_rank, Command& command) {
  const int rank = context_.node.first_rank + local_rank;
  using guard::Field;
  std::string fields;
  const auto add = [&](Field field, const std::string& text) {
    fields += format("{}{}:{}", static_cast<char>(field), text.size(), text);
  };
  add(Field::kRank, std::to_string(rank));
  add(Field::kSocket, address_);
  add(Field::kWorkingDirectory, setup_->node.directory);
  if (filter_ && !writes_in_place(context_.job, context_.node, rank)) {
    add(Field::kPrivateFolder, setup_->private_folder(rank));
    add(Field::kFilter, format("/proc/{}/fd/{}", getpid(), filter_.get()));
    for (const auto& pattern : setup_->patterns) {
      for (const auto& glob : pattern.resolved) add(Field::kPattern, glob);
    }
    for (const auto& glob : setup_->exempt) add(Field::kExempt, glob);
  }
  command.environment[guard::kVariable] = std::move(fields);
  add_preloaded_library(command.environment["LD_PRELOAD"], setup_->library);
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
  if (rank < context_.node.first_rank || rank >= context_.node.first_rank + context_.node.workers) return;
  if (head.operation == guard::Operation::kRunStatic) return note_static_program(path);
  if (head.operation == guard::Operation::kEscape || head.operation == guard::Operation::kLoseSight)
    return note_raw_rename(head.operation, path);
  if (const auto change = change_of(head.operation))
    note({std::move(path), volume_of(head.device), rank, *change, head.diverted});
}

// A hook waits for the answer to "stage" before it writes, and says "unstage" after its last change.
void WriteGuard::on_hook_frame(int /*local_rank*/, const Fields& fields) {
  if (fields[0] == "stage" && fields.size() == 3) stages_[fields[2]] = fields[1];
  if (fields[0] != "unstage" || fields.size() != 2 || !setup_) return;
  receive();
  stages_.erase(fields[1]);
}

// Gives a change in a save's stage the path that the script has named. False if the change is the hook's own.
bool WriteGuard::see_through_stage(Touch& touch) {
  const bool was_publishing = publishing_.erase(touch.rank) > 0;
  if (touch.path.find("/.dlrun-") == std::string::npos)
    return !was_publishing || touch.change != FileChange::kRenameOnto;
  const bool fills = touch.change == FileChange::kWrite || touch.change == FileChange::kRenameOnto;
  for (const auto& [stage, target] : stages_) {
    if (!guard::is_within(touch.path, stage) || (touch.path == stage && !fills)) continue;
    touch.path.replace(0, stage.size(), target);
    return true;
  }
  if (touch.change == FileChange::kRenameAway) publishing_.insert(touch.rank);
  return false;
}

void WriteGuard::note(Touch touch) {
  if (!see_through_stage(touch)) return;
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
  context_.report(
      Warning{format("'{}' is statically linked and cannot be guarded: its writes are neither audited nor diverted",
                     printable(path))});
}

void WriteGuard::note_raw_rename(guard::Operation operation, const std::string& path) {
  const bool has_escaped = operation == guard::Operation::kEscape;
  if ((!has_escaped && setup_->is_of_no_interest(path)) || !raw_renames_told_.insert(operation).second) return;
  const std::string shown = show_path(path, setup_->node.directory);
  context_.report(Warning{format(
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
  context_.report(std::exchange(batch_, {}));
}

void WriteGuard::on_taken() {
  batches_under_way_ = std::max(batches_under_way_ - 1, 0);
  send_soon();
}

void WriteGuard::on_exit(int local_rank, int /*wait_status*/) {
  receive();
  const Touch& latest = latest_[context_.node.first_rank + local_rank];
  if (!latest.diverted && (latest.change == FileChange::kMissRemove || latest.change == FileChange::kMissRename))
    batch_.last_misses.push_back(latest);
  if (!batch_.touches.empty() || !batch_.last_misses.empty()) send();
}

void WriteGuard::finish(const Hold& hold) {
  if (!setup_) return;
  receive();
  socket_ = {};
  send();
  if (setup_->patterns.empty()) return;
  hold_ = hold;
  survey_limit_.start(kTimeToSurvey + kSecond);
  std::vector<int> ranks;
  for (int rank = context_.node.first_rank; rank < context_.node.first_rank + context_.node.workers; ++rank) {
    if (!writes_in_place(context_.job, context_.node, rank)) ranks.push_back(rank);
  }
  background_.run(
      [setup = setup_, ranks] { return survey_private_folders(*setup, ranks, monotonic_now() + kTimeToSurvey); },
      [this](FolderSurvey survey) { on_surveyed(std::move(survey)); });
}

void WriteGuard::on_surveyed(FolderSurvey survey) {
  survey_limit_.stop();
  batch_.survey = std::move(survey);
  send();
  background_.cancel();
  hold_.reset();
}

}  // namespace

std::unique_ptr<Feature> make_write_guard(NodeContext& context) {
  return context.job.guards.any() ? std::make_unique<WriteGuard>(context) : nullptr;
}

void obey(NodeContext& context, WritesTaken /*order*/) {
  if (auto* guard = context.find<WriteGuard>()) guard->on_taken();
}

}  // namespace dlrun
