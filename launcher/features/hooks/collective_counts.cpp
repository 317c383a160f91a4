#include "features/hooks/collective_counts.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <charconv>

#include "base/text.hpp"
#include "os/processes.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kLongestSilence = 3 * kSecond;

template <typename Number = std::int64_t>
Number number(std::string_view text) {
  Number value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

// "1 2 3,4 5 6".
std::vector<std::vector<std::string_view>> triples_in(std::string_view text) {
  std::vector<std::vector<std::string_view>> triples;
  for (const auto item : split(text, ',')) {
    if (auto words = split_words(item); words.size() == 3) triples.push_back(std::move(words));
  }
  return triples;
}

ProcessGroup read_group(const Fields& fields) {
  ProcessGroup group{.id = fields[1],
                     .name = printable(fields[2]),
                     .count = number(fields[4]),
                     .generation = number<int>(fields[5]),
                     .is_on_gpu = fields[6] == "1",
                     .is_threaded = fields[7] == "1"};
  for (const auto& range : triples_in(fields[3]))
    group.members.push_back({number<int>(range[0]), number<int>(range[1]), number<int>(range[2])});
  return group;
}

std::optional<int> member_at(const ProcessGroup& group, int index) {
  for (const auto& [first, count, step] : group.members) {
    if (index < count) return first + index * step;
    index -= count;
  }
  return std::nullopt;
}

CallKind read_kind(const Fields& fields, const std::vector<ProcessGroup>& groups) {
  CallKind kind{.group = number<int>(fields[1]),
                .name = printable(fields[2]),
                .size = printable(fields[3]),
                .bytes = number(fields[4]),
                .place = printable(fields[6])};
  if (!fields[5].empty() && kind.group >= 0 && kind.group < std::ssize(groups))
    kind.peer = member_at(groups[kind.group], number<int>(fields[5]));
  return kind;
}

ThreadState main_thread_of(pid_t pid) {
  const std::string call = read_process_file(pid, "syscall");
  if (call.empty()) return ThreadState::kUnknown;
  if (call.starts_with("running") || number(call) == SYS_sched_yield) return ThreadState::kRunning;
  return number(call) == SYS_futex ? ThreadState::kOnFutex : ThreadState::kInOtherCall;
}

}  // namespace

bool CollectiveCounts::on_frame(const Speaker& speaker, const Fields& fields) {
  const auto is = [&](std::string_view name, std::size_t size) { return fields[0] == name && fields.size() == size; };
  if (!is("counts", 8) && !is("group", 8) && !is("kind", 7) && !is("record", 7) && !is("uncounted", 1)) return false;
  Rank& rank = ranks_[speaker.rank];
  if (rank.speaker.socket == nullptr) rank = {.speaker = speaker, .moved = monotonic_now()};
  // A helper of the rank, such as a process that saves in the background, may have a group with the same numbers.
  if (rank.speaker.socket != speaker.socket) return true;
  if (fields[0] == "counts") on_counts(rank, fields);
  if (fields[0] == "group") rank.arriving.groups.push_back(read_group(fields));
  if (fields[0] == "kind") rank.arriving.kinds.push_back(read_kind(fields, rank.arriving.groups));
  if (fields[0] == "record") on_record(rank, fields);
  if (fields[0] == "uncounted") ranks_.erase(speaker.rank);
  return true;
}

void CollectiveCounts::on_counts(Rank& rank, const Fields& fields) {
  if (std::exchange(rank.total, number(fields[1])) != rank.total) rank.record.reset();
  rank.is_pending = fields[2] == "1";
  rank.moved = monotonic_now() - number(fields[3]);
  rank.heard = monotonic_now();
  rank.waited = number(fields[4]);
  rank.observed = number(fields[5]);
  rank.calls = number(fields[6]);
  rank.optimizer_steps = number(fields[7]);
  if (rank.total > 0 && !std::exchange(is_counted_, true)) context_.report(Progress{});
}

void CollectiveCounts::on_record(Rank& rank, const Fields& fields) {
  CollectiveRecord& record = rank.record.emplace(std::exchange(rank.arriving, {}));
  rank.total = number(fields[1]);
  rank.recorded = monotonic_now();
  record.generation = number<int>(fields[2]);
  record.age = number(fields[3]);
  record.timeout = number(fields[4]);
  record.exception = printable(fields[5]);
  for (const auto& call : triples_in(fields[6]))
    record.calls.push_back({number<int>(call[0]), number(call[1]), call[2] == "1"});
  answer_for(rank);
}

void CollectiveCounts::on_closed(const Speaker& speaker) {
  const auto found = ranks_.find(speaker.rank);
  if (found == ranks_.end() || found->second.speaker.socket != speaker.socket) return;
  found->second.speaker.socket = nullptr;
  answer_for(found->second);
}

void CollectiveCounts::on_exit(int rank, int wait_status) {
  const auto found = ranks_.find(rank);
  if (found == ranks_.end()) return;
  found->second.speaker.socket = nullptr;  // A child may have kept it open.
  if (wait_status != 0 && found->second.record) context_.report(record_of(found->second));
  answer_for(found->second);
}

void CollectiveCounts::count(const Count& request, Progress& answer) {
  WaitingShares shares{context_.node.first_rank, std::string(context_.node.workers, WaitingShares::kUnknown)};
  for (auto& [number, rank] : ranks_) {
    if (rank.speaker.socket == nullptr || rank.total == 0) continue;
    if (std::exchange(rank.samples_finely, request.samples_finely) != request.samples_finely)
      rank.speaker.socket->send(encode_fields({"sample", request.samples_finely ? "finely" : "coarsely"}));
    const Milliseconds still = since_progress(rank);
    answer.since_progress = sooner(answer.since_progress, still);
    // A rank that has fallen silent may have come out of its call first.
    if (rank.is_pending && monotonic_now() - rank.heard < kLongestSilence)
      answer.longest_wait = std::max(answer.longest_wait, still);
    const Milliseconds waited = rank.waited - std::exchange(rank.waited_at_count, rank.waited);
    const Milliseconds observed = rank.observed - std::exchange(rank.observed_at_count, rank.observed);
    shares.percents.at(number - shares.first_rank) =
        static_cast<char>(observed > 0 ? std::clamp<Milliseconds>(100 * waited / observed, 0, 100) : 0);
  }
  is_counted_ = answer.since_progress.has_value();
  if (is_counted_) answer.shares.push_back(std::move(shares));
}

void CollectiveCounts::describe(RankView& view) const {
  const auto found = ranks_.find(view.rank);
  if (found == ranks_.end()) return;
  const Rank& rank = found->second;
  if (rank.optimizer_steps > 0) view.activity.step = rank.optimizer_steps;
  view.activity.collectives = rank.calls;
  view.activity.waited = rank.waited;
  view.activity.observed = rank.observed;
}

void CollectiveCounts::inspect(const Inspect& request, const std::shared_ptr<Inspected>& answer) {
  if (!request.with_collectives) return;
  std::vector<int> awaited;
  for (const auto& [number, rank] : ranks_) {
    if (!request.concerns(number)) continue;
    if (rank.speaker.socket == nullptr) {
      answer->collectives.push_back(record_of(rank));
    } else {
      rank.speaker.socket->send(encode_fields({"record"}));
      awaited.push_back(number);
    }
  }
  std::erase_if(requests_, [](const Request& it) { return !it.answer; });
  if (awaited.empty()) return;
  Request& open = requests_.emplace_back(answer, std::move(awaited));
  open.limit.start(std::min(request.limit, kLongestSilence));
}

void CollectiveCounts::answer_for(const Rank& rank) {
  for (Request& request : requests_) {
    if (!request.answer || std::erase(request.awaited, rank.speaker.rank) == 0) continue;
    request.answer->collectives.push_back(record_of(rank));
    if (request.awaited.empty()) request.answer.reset();
  }
}

CollectiveRecord CollectiveCounts::record_of(const Rank& rank) const {
  CollectiveRecord record = rank.record.value_or(CollectiveRecord());
  record.rank = rank.speaker.rank;
  record.has_left = rank.speaker.socket == nullptr;
  record.since_progress = since_progress(rank);
  if (rank.record) record.age += monotonic_now() - rank.recorded;
  if (!record.has_left) record.main_thread = main_thread_of(rank.speaker.pid);
  return record;
}

// While the user has the job suspended, nobody waits.
Milliseconds CollectiveCounts::since_progress(const Rank& rank) const {
  const Workers& workers = context_.workers;
  return workers.is_suspended() ? 0 : monotonic_now() - std::max(rank.moved, workers.last_suspension());
}

}  // namespace dlrun
