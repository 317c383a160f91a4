#pragma once

#include <map>
#include <string_view>

#include "controller/actions.hpp"
#include "succession/replica.hpp"

namespace dlrun {

// The head's side of succession. It keeps the voters' Replicas up to date, and knows whether enough of them are with
// this head that no other can arise. Changes go out in batches, each once the one before is committed, which means
// that every successor would have it. Without voters, all is committed at once.
class Replicator {
 public:
  // The time since an agent last confirmed a heartbeat; absent unless it is linked directly.
  using LinkAge = std::function<std::optional<Milliseconds>(int agent)>;

  Replicator(Outbox& outbox, const JobSettings& settings, LinkAge link_age);
  // It sends nothing until lead() is called.
  void inherit(Inheritance& inheritance);
  void lead();

  void set_launch(std::string launch) { replica_.launch = std::move(launch); }
  void set_memory(std::string memory, bool is_ending);
  // Returns whether it has changed.
  bool set_journal(std::string_view text, int revision);
  // They must be fresh.
  void set_voters(Electorate voters);
  // A new folder in the output directory, for witness file.
  void set_witness_folder(std::string folder);
  void detach();
  // False for Output that is in the log already.
  bool note_output(int agent, std::int64_t sequence);
  void append_output(std::string_view bytes) { unsent_output_ += bytes; }

  void on_returned(int agent, LogPosition last_entry);
  void on_replicated(int agent, LogPosition position);
  void on_witness(Witness witness);
  // Call often. Makes the witness file if a majority of the voters is no longer heard.
  void check_voters();
  // Sends what there is to send.
  void flush();
  // The job has ended under this head: all is committed from now on.
  void close();

  const Replica& replica() const { return replica_; }
  // With all that has not been sent yet.
  Replica bequeath();
  HeadState head_state(bool keeps_attempt) const { return {term_, std::max(inherited_, committed_), keeps_attempt}; }
  bool has_witness_folder() const { return !witness_folder_.empty(); }
  std::int64_t term() const { return term_; }
  bool is_detached() const { return next_.is_detached; }
  bool has_voters() const { return !electorates().empty(); }
  // Enough voters are linked, or have even been heard of late.
  bool has_quorum() const;
  bool has_fresh_quorum() const;
  bool has_committed_own() const { return committed_.term == term_; }
  bool is_memory_committed() const { return !has_state_changed_ && committed_ >= state_position_; }
  bool is_all_committed() const { return committed_ == replica_.position && !has_news(); }

  bool is_fresh(int agent) const;
  Milliseconds lease_age(Milliseconds now) const;
  // The voter that has been silent for longest, if any is no longer fresh.
  std::optional<int> stalest_voter() const;

 private:
  // What a voter has been sent.
  struct Cursor {
    LogPosition last_entry;
    std::optional<LogPosition> sent;
    LogPosition confirmed;
    int journal_revision = -1;
    std::size_t journal_size = 0;
    bool is_waiting = false;
  };

  const std::vector<Electorate>& electorates() const { return replica_.succession.electorates; }
  Quorum quorum() const;
  Milliseconds age_of(int agent, Milliseconds now) const;
  bool wants_other_voters() const;
  bool has_news() const;
  void begin_batch();
  bool commit();
  void send_to(int agent);
  std::string new_witness_file() const;

  Outbox& outbox_;
  const JobSettings& settings_;
  const LinkAge link_age_;
  Replica replica_;
  std::int64_t term_ = 0;
  LogPosition inherited_;
  LogPosition committed_;
  LogPosition state_position_;    // Where the Succession last changed.
  LogPosition witness_position_;  // Where it got its witness file.
  bool is_leading_ = true;
  bool has_witness_ = false;  // It was elected with it.
  bool needs_witness_file_ = false;
  bool is_asking_witness_ = false;
  std::string witness_folder_;

  // For the next batch.
  Succession next_;
  std::optional<Electorate> wanted_voters_;
  bool has_state_changed_ = false;
  bool has_journal_changed_ = false;
  std::string unsent_output_;
  std::map<int, std::int64_t> unsent_marks_;

  int journal_revision_ = -1;
  std::map<int, std::int64_t> logged_;  // By agent: the sequence of its last Output.
  std::map<int, Cursor> cursors_;
  std::map<int, Milliseconds> confirmed_at_;  // By voter. It outlasts the link.
};

}  // namespace dlrun
