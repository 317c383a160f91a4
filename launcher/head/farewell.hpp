#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "controller/controller.hpp"
#include "head/head.hpp"
#include "head/kept_output.hpp"

namespace dlrun {

// Gives a job's last output and its status to those who follow it and cannot read them in the record. From another host
// they depend on agents. So while there are any, the job is concluded before the agents are dismissed.
class Farewell {
 public:
  // `conclude_job` tells the controller that every branch is done.
  Farewell(Head& head, const Controller& controller, KeptOutput& output, std::function<void()> conclude_job);

  // Whether it keeps this order, to send it later.
  bool holds(const OrderEnvelope& order);
  // In place of Head::conclude.
  void conclude(const Outcome& outcome, bool any_node_lost);

  void on_request(const std::string& reader);
  // Whether a reader at the log's end has nothing more to wait for.
  bool is_log_complete() const { return stage_ == Stage::kServing && output_.has_all_back(); }
  // The entries that end the log for this reader, who has got as far as `offset`. Empty if it is too early.
  std::string closing_for(const std::string& reader, std::int64_t offset);

 private:
  enum class Stage { kIdle, kClearing, kDraining, kServing, kDismissing, kOver };

  void enter(Stage stage);
  void advance();

  Head& head_;
  const Controller& controller_;
  KeptOutput& output_;
  const std::function<void()> conclude_job_;

  Stage stage_ = Stage::kIdle;
  Milliseconds stage_began_ = 0;
  std::map<std::string, Milliseconds> readers_;  // With the time of each one's last request.
  std::int64_t last_end_ = 0;                    // Of the log.
  Outcome outcome_;
  bool any_node_lost_ = false;
  Timer timer_{[this] { advance(); }};
};

}  // namespace dlrun
