#include "sync/node_sync.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/event_loop.hpp"
#include "os/paths.hpp"
#include "sync/relocation.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostNames = 6;
constexpr Milliseconds kNewsInterval = 2 * kSecond;

// The thread that waits for a piece gets an error if this is dropped first.
class AwaitedPiece {
 public:
  AwaitedPiece() = default;
  AwaitedPiece(const AwaitedPiece&) = delete;
  AwaitedPiece& operator=(const AwaitedPiece&) = delete;
  ~AwaitedPiece() { give({.error = Error{"the attempt has ended"}}); }

  std::future<SnapshotPiece> future() { return promise_.get_future(); }
  void give(SnapshotPiece piece) {
    if (!std::exchange(is_given_, true)) promise_.set_value(std::move(piece));
  }

 private:
  std::promise<SnapshotPiece> promise_;
  bool is_given_ = false;
};

bool mounts_copy(const JobSpec& job) {
  return std::ranges::any_of(job.container.mounts,
                             [&](const Mount& it) { return is_within(it.source, job.sync.copy); });
}

}  // namespace

struct NodeSync::Provision {
  JobSpec job;
  std::string host;
  std::function<void(Result<JobSpec>)> on_done;
  std::map<std::int64_t, std::shared_ptr<AwaitedPiece>> awaited;
  BackgroundTasks background;
  std::int64_t received = 0;
  std::optional<Timer> news;
};

NodeSync::NodeSync(AgentContext& agent) : report_(agent.report) {}

std::shared_ptr<void> NodeSync::provide(const JobSpec& job, const std::string& host,
                                        std::function<void(Result<JobSpec>)> on_done) {
  auto provision = std::make_shared<Provision>();
  provision->job = job;
  provision->host = host;
  provision->on_done = std::move(on_done);
  provision->news
      .emplace([this, &it = *provision] {
        report_(Provisioning{"--sync", it.received == 0 ? "" : describe_bytes(it.received) + " received"});
        it.news->start(kNewsInterval);
      })
      .start(kNewsInterval);
  provision_ = provision;
  claim_ ? relocate() : server_ ? claim() : fetch();
  return provision;
}

// Only the loop's thread touches the provision.
snapshot::Ask NodeSync::make_ask() {
  return [this, weak = provision_, post = loop_mailbox()](std::vector<Extent> extents) {
    auto piece = std::make_shared<AwaitedPiece>();
    auto future = piece->future();
    post([this, weak, piece = std::move(piece), extents = std::move(extents)] {
      const auto provision = weak.lock();
      if (!provision) return;
      provision->awaited[++last_request_] = piece;
      report_(SnapshotWanted{last_request_, extents});
    });
    return future;
  };
}

void NodeSync::on_piece(SnapshotPiece piece) {
  const auto provision = provision_.lock();
  if (!provision) return;
  provision->received += std::ssize(piece.bytes);
  if (const auto entry = provision->awaited.extract(piece.request)) entry.mapped()->give(std::move(piece));
}

void NodeSync::fetch() {
  const auto provision = provision_.lock();
  const SyncOptions& sync = provision->job.sync;
  store_ = snapshot::own_store(provision->job);
  has_failed_ = false;
  const auto work = [store = *store_, manifest = sync.manifest, ask = make_ask()] {
    return snapshot::fetch(store, manifest, ask);
  };
  provision->background.run(work, [this, manifest = sync.manifest](Result<Descriptor> kept) {
    has_failed_ = !kept;
    if (kept) {
      kept_ = std::move(*kept);
      server_.emplace(*store_, manifest, tree_.answer);
    }
    for (auto& [agent, request] : std::exchange(early_requests_, {}))
      kept ? server_->serve(agent, std::move(request)) : tree_.pass_up(agent, std::move(request));
    kept ? claim() : fail(kept.error());
  });
}

void NodeSync::claim() {
  const auto provision = provision_.lock();
  if (!provision) return;
  const auto work = [store = *store_, manifest = provision->job.sync.manifest, host = provision->host] {
    auto claim = snapshot::claim_copy(store, manifest, host);
    snapshot::remove_old_copies(parent_of(store.copy()));
    return claim;
  };
  provision->background.run(work, [this, needs_main = mounts_copy(provision->job)](Result<snapshot::Claim> claim) {
    if (!claim) return fail(claim.error());
    if (needs_main && !claim->copy.is_main()) {
      return fail({format("--mount shows {}, where another job runs other code", quote(store_->copy())),
                   "wait for that job, or leave the mount out: the working directory has your code anyway"});
    }
    claim_ = std::move(*claim);
    for (const auto& text : claim_->notes.remarks) report_(Remark{text});
    for (const auto& text : claim_->notes.warnings) report_(Warning{text});
    report_(Remark{.text = format("the job runs in {}", quote(copy())), .is_detail = true});
    relocate();
  });
}

void NodeSync::relocate() {
  const auto provision = provision_.lock();
  if (!provision) return;
  auto work = [job = provision->job, copy = copy()]() mutable {
    auto stayed = snapshot::relocate(job, copy);
    return std::pair(std::move(job), std::move(stayed));
  };
  provision->background.run(std::move(work), [this](auto result) {
    for (const auto& path : result.second)
      report_(Remark{format("--sync leaves out {}, so the job uses the node's own", quote(path))});
    conclude(std::move(result.first));
  });
}

void NodeSync::fail(const Error& error) {
  const auto provision = provision_.lock();
  if (!provision) return;
  const auto is_cause = [&](int number) { return error.message.find(error_text(number)) != std::string::npos; };
  const bool is_disk = std::ranges::any_of(std::array{EROFS, ENOSPC, EDQUOT}, is_cause);
  conclude(Error{format("--sync has failed on {}: {}", provision->host, error.message),
                 is_disk ? snapshot::kChooseAnotherDisk : error.hint});
}

void NodeSync::conclude(Result<JobSpec> job) {
  const auto provision = provision_.lock();
  if (!provision) return;
  provision->news.reset();
  provision->on_done(std::move(job));
}

bool NodeSync::serve(int agent, const SnapshotWanted& request) {
  if (has_failed_) return false;
  server_ ? server_->serve(agent, request) : void(early_requests_.emplace_back(agent, request));
  return true;
}

void NodeSync::on_ready(Ready& ready) const {
  if (claim_) ready.copy = {copy(), claim_->store_id, claim_->had_rank_0};
}

void NodeSync::on_rank_0() const {
  if (store_) run_detached([store = *store_] { store.note_rank_0(); });
}

std::function<CopySurveyed()> NodeSync::survey() const {
  return [copy = claim_.value().copy, since = claim_.value().time] {
    CopySurveyed result{copy.path()};
    auto written = copy.survey();
    if (!written) return result;
    for (const auto& name : snapshot::list_strays(parent_of(copy.path()), since)) written->push_back({{"../" + name}});
    result.count = std::ssize(*written);
    for (const auto& [entry, former] : *written) {
      if (result.written.size() < kMostNames) result.written.push_back(entry.path + (entry.is_folder() ? "/" : ""));
    }
    return result;
  };
}

}  // namespace dlrun
