#pragma once

#include <map>
#include <memory>

#include "succession/replica.hpp"
#include "tree/branches.hpp"

namespace dlrun {

// A node's part in replacing the head. It keeps the node's Replica, says which heads the node follows, and when the
// head is lost it polls the other voters. A poll binds nobody. It only keeps a node that is cut off from starting a
// head whose higher term would depose the one that the others still have.
class Successor {
 public:
  struct Handlers {
    std::function<Milliseconds()> now;
    std::function<std::shared_ptr<void>(const Member&, Milliseconds limit, Branches::OnDialled)> dial;
    std::function<void(const std::string& file, std::function<void(Witness)>)> ask_witness;
    std::function<void(const Inheritance&)> start_head;
  };

  explicit Successor(Handlers handlers) : handlers_(std::move(handlers)) {}

  // Absent if the node may follow this head.
  std::optional<Superseded> objection_to(const HeadState& head) const;
  void follow(const Adopt& adoption);
  Returned returned() const;
  Replicated apply(Replicate update);

  // `link` led to the parent.
  void on_head_lost(const AbstractLink& link);
  // From now until a head calls, the node helps to elect one.
  void stand();
  PollAnswer answer(int poller, const Poll& poll);

  void on_time();
  std::optional<Milliseconds> deadline() const {
    return campaign_ ? std::optional(campaign_->next_look) : std::nullopt;
  }

  std::int64_t term() const { return term_; }
  bool is_job_ending() const { return replica_.succession.is_ending; }
  bool is_candidate() const { return campaign_.has_value(); }

 private:
  struct Ballot {
    Contact contact;
    std::shared_ptr<void> dial;
    std::shared_ptr<AbstractLink> link;
    Milliseconds next_poll = 0;
    Milliseconds willing_until = 0;
  };

  struct Campaign {
    Milliseconds next_look = 0;
    std::map<int, Ballot> ballots;  // Of the other voters.
    std::int64_t highest_term = 0;
  };

  struct AskedWitness {
    std::string file;
    bool is_voters = false;  // Some voter has made it, and not the head.
    // If that was this one. It counts for a single head, and only from there: later states may name another file.
    std::optional<LogPosition> made_at;
  };

  void ask_witness();
  Milliseconds time_until_fenced(std::int64_t last_term) const;
  void poll(int voter);
  void on_answer(int voter, PollAnswer answer);
  void count_votes();
  void back(int agent, Milliseconds time);

  Handlers handlers_;
  int agent_ = 0;
  std::string secret_;
  Milliseconds node_timeout_ = 0;
  Replica replica_;
  std::int64_t term_ = 0;
  LogPosition followed_position_;  // As the head of that term gave it.

  std::int64_t ranks_term_ = 0;                  // In which that head's ranks began: before its own, if it has moved.
  std::map<std::int64_t, Milliseconds> fences_;  // By such a term: from when no rank of it is left.

  std::optional<Milliseconds> standing_since_;
  std::optional<Campaign> campaign_;
  int backed_ = 0;  // A poller, or this node once it has started a head.
  Milliseconds backs_until_ = 0;
  int heads_started_ = 0;  // Since one last sent a Replica.
  AskedWitness witness_;
};

}  // namespace dlrun
