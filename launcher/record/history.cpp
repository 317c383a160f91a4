#include "record/history.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace dlrun {
namespace {

class HistoryReader {
 public:
  void read(const Event& event);
  History finish(std::optional<Milliseconds> now);

 private:
  void begin_run(const Event& event);
  void change_head(const Event& event);
  PastAttempt& attempt_of(const Event& event);
  void read_for(PastAttempt& attempt, const Event& event);
  void read_sign(PastAttempt& attempt, const Event& event);
  void leave_queue(Milliseconds time);

  History history_;
  int requeue_ = 0;
  std::map<int, std::size_t> attempts_of_run_;  // Positions, by number.
  std::optional<Milliseconds> queued_since_;
  bool has_findings_ = false;  // Of this head.
  bool has_ended_ = false;
  std::string sign_;  // Behind the last attempt's `training`.
};

Span span_before(const Event& event, const char* key) { return {event.time - span_at(event.fields, key), event.time}; }

void HistoryReader::read(const Event& event) {
  if (history_.time.end == 0) history_.time = {event.time, event.time};
  if (event.name == "job") {
    begin_run(event);
  } else if (event.name == "head") {
    change_head(event);
  } else if (event.name == "queued") {
    if (!queued_since_) queued_since_ = event.time;
  } else if (event.name == "granted") {
    leave_queue(event.time);
  } else if (event.name == "findings") {
    (std::exchange(has_findings_, true) ? history_.findings.back() : history_.findings.emplace_back()) = event.fields;
  } else if (event.name == "stopping" || event.name == "end") {
    history_.outcome = event.fields;
    has_ended_ = event.name == "end";
  } else {
    read_for(attempt_of(event), event);
  }
  history_.time.end = event.time;
  if (!attempts_of_run_.empty()) history_.attempts.back().over = event.time;
}

void HistoryReader::begin_run(const Event& event) {
  if (history_.job.name.empty()) {
    history_.job = event;
  } else {
    if (!queued_since_) queued_since_ = history_.time.end;
    leave_queue(event.time);
  }
  history_.id = text_at(event.fields, "job_id");
  history_.host = text_at(event.fields, "host");
  history_.outcome = Json::object();
  requeue_ = static_cast<int>(number_at(event.fields, "requeue").value_or(0));
  attempts_of_run_.clear();
  has_findings_ = has_ended_ = false;
}

// A head that was lost has worked until it was last heard, and at least until its last event.
void HistoryReader::change_head(const Event& event) {
  history_.host = text_at(event.fields, "host");
  has_findings_ = false;
  if (text_at(event.fields, "reason") != "took_over" || attempts_of_run_.empty()) return;
  PastAttempt& attempt = history_.attempts.back();
  if (!attempt.ending)
    attempt.ending = {std::max(history_.time.end, span_before(event, "unnoticed").begin), event.time};
}

PastAttempt& HistoryReader::attempt_of(const Event& event) {
  const bool follows_one = !attempts_of_run_.empty();
  const auto [known, is_new] = attempts_of_run_.try_emplace(event.attempt, history_.attempts.size());
  if (is_new) {
    if (follows_one) history_.attempts.back().over = event.time;
    history_.attempts.push_back({.requeue = requeue_, .number = event.attempt, .began = event.time});
    sign_.clear();
  }
  return history_.attempts[known->second];
}

void HistoryReader::read_for(PastAttempt& attempt, const Event& event) {
  const Json& fields = event.fields;
  if (event.name == "launched") {
    attempt.launched = event.time;
    attempt.hosts = texts_at(fields, "hosts");
    attempt.world_size = number_at(fields, "world_size").value_or(0);
    if (std::string path = text_at(fields, "resumed_from"); !path.empty()) attempt.resumed_from = {std::move(path)};
  } else if (event.name == "training") {
    read_sign(attempt, event);
  } else if (event.name == "resumed") {
    attempt.resumed_from.push_back(text_at(fields, "path"));
    read_sign(attempt, event);
  } else if (event.name == "checkpoint") {
    attempt.checkpoints.push_back({text_at(fields, "path"), number_at(fields, "step"), span_before(event, "seconds"),
                                   number_at(fields, "count").value_or(1)});
  } else if (event.name == "step") {
    attempt.steps.push_back({event.time, number_at(fields, "step").value_or(0)});
  } else if (event.name == "stall") {
    const Milliseconds end = event.time - span_at(fields, "seconds_ago");
    attempt.stalls.push_back({end - span_at(fields, "seconds"), end});
  } else if (event.name == "straggler") {
    attempt.stragglers.push_back(fields);
  } else if (event.name == "ended") {
    if (!attempt.ending) attempt.ending = span_before(event, "unnoticed");
    if (attempt.result.empty()) attempt.result = fields;
    leave_queue(event.time);
  } else if (event.name == "result") {
    attempt.result = fields;
  }
}

// A framework says when it begins to train. Any other script is taken to begin when it has made its optimizer and
// loaded its checkpoint, or else at its first collective.
void HistoryReader::read_sign(PastAttempt& attempt, const Event& event) {
  const std::string sign = event.name == "resumed" ? event.name : text_at(event.fields, "sign");
  const bool is_late = attempt.is_followed || !attempt.checkpoints.empty() || attempt.ending;
  attempt.is_followed |= sign == "framework";
  if (is_late || (sign == "collective" && !sign_.empty()) || (sign == "resumed" && attempt.resumed_from.size() > 1))
    return;
  attempt.training = event.time;
  sign_ = sign;
}

void HistoryReader::leave_queue(Milliseconds time) {
  if (const auto since = std::exchange(queued_since_, std::nullopt)) history_.queued.push_back({*since, time});
}

History HistoryReader::finish(std::optional<Milliseconds> now) {
  history_.is_running = now && !has_ended_;
  if (history_.is_running) history_.time.end = std::max(history_.time.end, *now);
  if (!attempts_of_run_.empty()) history_.attempts.back().over = history_.time.end;
  leave_queue(history_.time.end);
  return std::move(history_);
}

}  // namespace

History read_history(const std::vector<Event>& events, std::optional<Milliseconds> now) {
  HistoryReader reader;
  for (const Event& event : events) reader.read(event);
  return reader.finish(now);
}

}  // namespace dlrun
