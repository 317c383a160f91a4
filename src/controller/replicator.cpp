#include "controller/replicator.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "tree/abstract_link.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostBytesAtOnce = std::size_t{256} << 10;  // Heartbeats wait behind them.

}  // namespace

Replicator::Replicator(Outbox& outbox, const JobSettings& settings, LinkAge link_age)
    : outbox_(outbox), settings_(settings), link_age_(std::move(link_age)), next_{.head_host = settings.head_host} {}

void Replicator::inherit(Inheritance& inheritance) {
  replica_ = std::move(inheritance.replica);
  inherited_ = replica_.position;
  term_ = inheritance.term;
  has_witness_ = inheritance.has_witness;
  is_leading_ = false;
  next_ = replica_.succession;
  next_.head_host = settings_.head_host;
  next_.is_detached = !settings_.nodes_join;  // Followers keep their terminals.
  witness_folder_ = next_.witness_file.substr(0, next_.witness_file.rfind('/'));
  // A voter has made the old file. Its head could still be elected with half of the votes, until this one has a
  // majority.
  needs_witness_file_ = !inheritance.attempt && !has_witness_;
  if (has_witness_) next_.witness_file = new_witness_file();
  for (const LogEntry& entry : replica_.log) {
    for (const auto& [agent, sequence] : entry.marks) logged_[agent] = sequence;
  }
}

// The voters stay as they are until they have confirmed this head.
void Replicator::lead() {
  is_leading_ = has_state_changed_ = true;
  begin_batch();
}

void Replicator::set_memory(std::string memory, bool is_ending) {
  next_.memory = std::move(memory);
  next_.is_ending = is_ending;
  has_state_changed_ = true;
}

bool Replicator::set_journal(std::string_view text, int revision) {
  if (std::exchange(journal_revision_, revision) != revision) replica_.journal.clear();
  if (text.size() == replica_.journal.size()) return false;
  replica_.journal += text.substr(replica_.journal.size());
  has_journal_changed_ = true;
  return true;
}

void Replicator::set_voters(Electorate voters) {
  for (const Voter& voter : voters) confirmed_at_[voter.agent] = outbox_.now - link_age_(voter.agent).value();
  wanted_voters_ = std::move(voters);
}

void Replicator::set_witness_folder(std::string folder) {
  witness_folder_ = std::move(folder);
  next_.witness_file = new_witness_file();
  has_state_changed_ = true;
}

std::string Replicator::new_witness_file() const {
  return witness_folder_.empty() ? "" : format("{}/{}-{}", witness_folder_, term_, replica_.position.index);
}

void Replicator::detach() { next_.is_detached = has_state_changed_ = true; }

bool Replicator::note_output(int agent, std::int64_t sequence) {
  const bool is_new = sequence > logged_[agent];
  unsent_marks_[agent] = logged_[agent] = std::max(logged_[agent], sequence);
  return is_new;
}

void Replicator::on_returned(int agent, LogPosition last_entry) { cursors_[agent] = {last_entry}; }

void Replicator::on_replicated(int agent, LogPosition position) {
  cursors_[agent].confirmed = position;
  cursors_[agent].is_waiting = false;
}

// A successor that has made the witness file needs only half of the voters, so then the head needs more.
Quorum Replicator::quorum() const {
  if (!has_committed_own() && has_witness_) return Quorum::kHalf;
  return !is_leading_ || !replica_.succession.witness_file.empty() ? Quorum::kMajority : Quorum::kHalf;
}

bool Replicator::has_quorum() const {
  return has_votes(electorates(), quorum(), [this](int agent) { return link_age_(agent).has_value(); });
}

bool Replicator::has_fresh_quorum() const {
  return has_votes(electorates(), quorum(), [this](int agent) { return is_fresh(agent); });
}

bool Replicator::is_fresh(int agent) const {
  const auto age = link_age_(agent);
  return age && 2 * *age <= settings_.timeouts.node;
}

Milliseconds Replicator::age_of(int agent, Milliseconds now) const {
  if (const auto age = link_age_(agent)) return *age;
  const auto confirmed = confirmed_at_.find(agent);
  return confirmed == confirmed_at_.end() ? kLongestLeaseAge : now - confirmed->second;
}

Milliseconds Replicator::lease_age(Milliseconds now) const {
  Milliseconds oldest = 0;
  for (const Electorate& voters : electorates()) {
    std::vector<Milliseconds> ages;
    for (const Voter& voter : voters) ages.push_back(age_of(voter.agent, now));
    std::ranges::sort(ages);
    oldest = std::max(oldest, ages.at(votes_needed(voters, quorum()) - 1));
  }
  return oldest;
}

std::optional<int> Replicator::stalest_voter() const {
  std::optional<int> stalest;
  for (const Electorate& voters : electorates()) {
    for (const auto& [agent, contact] : voters) {
      if (!is_fresh(agent) && (!stalest || age_of(agent, outbox_.now) > age_of(*stalest, outbox_.now))) stalest = agent;
    }
  }
  return stalest;
}

// A voter that does not know of the file would not ask for it.
void Replicator::check_voters() {
  const std::string& file = replica_.succession.witness_file;
  if (file.empty() || is_asking_witness_ || !has_committed_own() || committed_ < witness_position_) return;
  if (has_fresh_quorum()) return;
  is_asking_witness_ = true;
  outbox_.actions.emplace_back(AskWitness{file});
}

// No voter can succeed this head now, so it may choose new ones freely.
void Replicator::on_witness(Witness witness) {
  is_asking_witness_ = witness == Witness::kFoundVoters;  // Asking again would not help.
  if (witness != Witness::kMade && witness != Witness::kFoundHeads) return;
  replica_.succession.electorates.clear();
  ++replica_.position.index;
  replica_.succession.witness_file = next_.witness_file = new_witness_file();
  has_state_changed_ = true;
}

bool Replicator::wants_other_voters() const {
  if (!wanted_voters_ || wanted_voters_->empty()) return false;
  return !has_voters() || !std::ranges::equal(electorates().back(), *wanted_voters_, {}, &Voter::agent, &Voter::agent);
}

bool Replicator::has_news() const {
  return has_state_changed_ || has_journal_changed_ || !unsent_output_.empty() || !unsent_marks_.empty() ||
         electorates().size() > 1 || wants_other_voters();
}

void Replicator::begin_batch() {
  next_.electorates = electorates();
  if (has_committed_own() && (electorates().size() > 1 || wants_other_voters())) {
    electorates().size() > 1 ? static_cast<void>(next_.electorates.erase(next_.electorates.begin()))
                             : next_.electorates.push_back(wanted_voters_.value());
    has_state_changed_ = true;
  }
  replica_.position = {term_, replica_.position.index + 1};
  if (next_.witness_file != replica_.succession.witness_file) witness_position_ = replica_.position;
  if (std::exchange(has_state_changed_, false)) {
    replica_.succession = next_;
    state_position_ = replica_.position;
  }
  has_journal_changed_ = false;
  if (unsent_output_.empty() && unsent_marks_.empty()) return;
  LogEntry entry{replica_.position, replica_.log_end(), std::exchange(unsent_output_, {})};
  for (const auto& [agent, sequence] : std::exchange(unsent_marks_, {})) entry.marks.push_back({agent, sequence});
  replica_.append(std::move(entry));
}

bool Replicator::commit() {
  const auto has_it = [this](int agent) { return cursors_[agent].confirmed >= replica_.position; };
  if (committed_ == replica_.position || !has_votes(electorates(), quorum(), has_it)) return false;
  const auto first = std::ranges::upper_bound(replica_.log, committed_, {}, &LogEntry::position);
  committed_ = replica_.position;
  if (std::exchange(needs_witness_file_, false)) set_witness_folder(witness_folder_);
  std::map<int, std::int64_t> kept;
  for (auto entry = first; entry != replica_.log.end(); ++entry) {
    if (!entry->bytes.empty()) outbox_.actions.emplace_back(OutputReplicated{entry->offset, entry->bytes});
    for (const auto& [agent, sequence] : entry->marks) kept[agent] = sequence;
  }
  if (settings_.has_successors) {
    for (const auto& [agent, sequence] : kept) outbox_.send(agent, OutputKept{sequence});
  } else if (!settings_.may_move && replica_.log.size() > 1) {
    replica_.log.erase(replica_.log.begin(), replica_.log.end() - 1);  // Nobody will ask for them.
  }
  return true;
}

void Replicator::flush() {
  if (!is_leading_) return;
  do {
    if (committed_ == replica_.position && has_news()) begin_batch();
  } while (commit());
  for (const Electorate& voters : electorates()) {
    for (const Voter& voter : voters) send_to(voter.agent);
  }
}

void Replicator::send_to(int agent) {
  Cursor& cursor = cursors_[agent];
  if (cursor.is_waiting || cursor.sent == replica_.position || !link_age_(agent)) return;
  const auto& log = replica_.log;
  auto next = std::ranges::lower_bound(log, cursor.last_entry, {}, &LogEntry::position);
  Replicate update{.replaces_log = next == log.end() || next->position != cursor.last_entry};
  next = update.replaces_log ? log.begin() : next + 1;
  for (std::size_t size = 0; next != log.end() && size < kMostBytesAtOnce; ++next) {
    size += next->bytes.size() + sizeof(LogEntry);
    update.entries.push_back(*next);
    cursor.last_entry = next->position;
  }
  if (next == log.end()) {
    update.position = replica_.position;
    if (!cursor.sent) update.launch = replica_.launch;
    if (!cursor.sent || *cursor.sent < state_position_) update.succession = replica_.succession;
    update.journal_from = cursor.journal_revision == journal_revision_ ? cursor.journal_size : 0;
    update.journal = replica_.journal.substr(update.journal_from);
    cursor.journal_revision = journal_revision_;
    cursor.journal_size = replica_.journal.size();
    cursor.sent = replica_.position;
  }
  cursor.is_waiting = true;
  outbox_.send(agent, std::move(update));
}

void Replicator::close() {
  replica_.succession.electorates.clear();
  wanted_voters_.reset();
}

Replica Replicator::bequeath() {
  if (has_news()) begin_batch();
  return replica_;
}

}  // namespace dlrun
