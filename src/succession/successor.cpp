#include "succession/successor.hpp"

#include <algorithm>

namespace dlrun {
namespace {

constexpr Milliseconds kShortestPause = 100;
constexpr Milliseconds kLongestPause = 5 * kSecond;
constexpr Milliseconds kTimeToAnswer = 2 * kSecond;
// A voter backs one poller at a time, and for longer than that counts on it. Two heads would take each other's votes.
constexpr Milliseconds kTimeToCount = 300;
constexpr Milliseconds kTimeToBack = 500;
constexpr Milliseconds kTimeForHead = 10 * kSecond;
constexpr int kMostHeads = 5;  // That never get as far as leading.

// Voters lose their head together, so at first they leave it to the one with the lowest number. That ends, as it may
// be unable to win.
constexpr Milliseconds kTimeToDefer = 5 * kSecond;

}  // namespace

// A head with a lower term may have committed more than the node's own began with. That one can then never be elected.
std::optional<Superseded> Successor::objection_to(const HeadState& head) const {
  const bool has_overtaken =
      head.position.term == head.term && head.position > followed_position_ && replica_.position.term <= head.term;
  if (head.term == term_ || (head.term > term_ ? head.position >= replica_.position : has_overtaken))
    return std::nullopt;
  return Superseded{term_, replica_.position, replica_.succession.head_host};
}

void Successor::follow(const Adopt& adoption) {
  agent_ = adoption.agent;
  secret_ = adoption.secret;
  node_timeout_ = adoption.timeouts.node;
  term_ = adoption.head.term;
  ranks_term_ = adoption.head.keeps_attempt ? adoption.head.position.term : term_;
  followed_position_ = adoption.head.position;
  standing_since_.reset();
  backs_until_ = 0;
  campaign_.reset();
}

// A head that is elected has all that was committed. So any with a later term than that has never begun an attempt.
Milliseconds Successor::time_until_fenced(std::int64_t last_term) const {
  Milliseconds time = 0;
  for (const auto& [term, fence] : fences_) {
    if (term <= last_term) time = std::max(time, fence - handlers_.now());
  }
  return time;
}

Returned Successor::returned() const { return {time_until_fenced(followed_position_.term), replica_.last_entry()}; }

Replicated Successor::apply(Replicate update) {
  replica_.apply(std::move(update));
  heads_started_ = 0;
  return {replica_.position};
}

void Successor::on_head_lost(const AbstractLink& link) {
  fences_[ranks_term_] = handlers_.now() - link.unheard() + time_to_fence(node_timeout_);
}

void Successor::stand() {
  const Milliseconds now = handlers_.now();
  standing_since_ = now;
  Campaign campaign{.next_look = now, .highest_term = term_};
  for (const Electorate& voters : replica_.succession.electorates) {
    for (const Voter& voter : voters) campaign.ballots.try_emplace(voter.agent, Ballot{voter.contact});
  }
  if (campaign.ballots.erase(agent_) > 0) campaign_ = std::move(campaign);
}

PollAnswer Successor::answer(int poller, const Poll& poll) {
  const Milliseconds now = handlers_.now();
  if (!standing_since_ || poll.position < replica_.position || (now < backs_until_ && poller != backed_))
    return {false, term_};
  const bool is_early = now < *standing_since_ + kTimeToDefer;
  if (campaign_ && is_early && poll.position == replica_.position && poller > agent_) return {false, term_};
  // Later it must have turns of its own, in case the poller cannot win.
  if (is_early || now >= backs_until_ + kTimeToBack) back(poller, kTimeToBack);
  return {now < backs_until_, term_};
}

void Successor::back(int agent, Milliseconds time) {
  backed_ = agent;
  backs_until_ = handlers_.now() + time;
}

void Successor::on_time() {
  const Milliseconds now = handlers_.now();
  if (!campaign_ || now < campaign_->next_look) return;
  campaign_->next_look = now + std::clamp((now - standing_since_.value()) / 20, kShortestPause, kLongestPause);
  if (now < backs_until_) return;
  for (const auto& [voter, ballot] : campaign_->ballots) {
    if (now >= ballot.next_poll) poll(voter);
  }
  count_votes();
}

void Successor::poll(int voter) {
  Ballot& ballot = campaign_->ballots.at(voter);
  ballot.next_poll = handlers_.now() + kTimeToAnswer;
  if (ballot.link) ballot.link->close();
  ballot.dial = handlers_.dial({"", ballot.contact, secret_}, kTimeToAnswer, [this, voter](const auto&, auto link) {
    if (!link) return on_answer(voter, {});
    link->set_handlers({.on_link_message = [this, voter](const LinkEnvelope& envelope) {
      if (const auto* answer = std::get_if<PollAnswer>(&envelope.message)) on_answer(voter, *answer);
    }});
    link->send({agent_, Poll{replica_.position}});
    campaign_->ballots.at(voter).link = std::move(link);
  });
}

void Successor::on_answer(int voter, PollAnswer answer) {
  if (!campaign_ || !campaign_->ballots.contains(voter)) return;
  Ballot& ballot = campaign_->ballots.at(voter);
  ballot.next_poll = 0;
  ballot.willing_until = answer.is_willing ? handlers_.now() + kTimeToCount : 0;
  campaign_->highest_term = std::max(campaign_->highest_term, answer.term);
  count_votes();
}

void Successor::ask_witness() {
  witness_ = {replica_.succession.witness_file};
  handlers_.ask_witness(witness_.file, [this, file = witness_.file, position = replica_.position](Witness answer) {
    if (file != witness_.file) return;
    witness_ = {answer == Witness::kFailed ? "" : file, answer == Witness::kMade || answer == Witness::kFoundVoters};
    if (answer == Witness::kMade) witness_.made_at = position;
    if (answer != Witness::kFailed) count_votes();
  });
}

// The head goes on with half of the voters, so a successor needs more. With a witness file it is the other way round.
void Successor::count_votes() {
  const Milliseconds now = handlers_.now();
  if (!campaign_ || now < backs_until_ || heads_started_ == kMostHeads) return;
  const auto is_backed_by = [&](Quorum quorum) {
    return has_votes(replica_.succession.electorates, quorum,
                     [&](int voter) { return voter == agent_ || now < campaign_->ballots.at(voter).willing_until; });
  };
  const std::string& file = replica_.succession.witness_file;
  if (!file.empty() && file != witness_.file && is_backed_by(Quorum::kHalf)) return ask_witness();
  if (!file.empty() && (file != witness_.file || !witness_.is_voters)) return;
  const bool has_witness = witness_.made_at == replica_.position;
  if (!is_backed_by(has_witness ? Quorum::kHalf : Quorum::kMajority)) return;

  witness_.made_at.reset();
  ++heads_started_;
  back(agent_, kTimeForHead);
  campaign_->highest_term = next_term(campaign_->highest_term, agent_);
  const Milliseconds fence = time_until_fenced(replica_.position.term);
  handlers_.start_head({replica_, campaign_->highest_term, agent_, secret_, fence, has_witness});
}

}  // namespace dlrun
