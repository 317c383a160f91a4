#include "record/report.hpp"

#include "record/account.hpp"

namespace dlrun {
namespace {

void add_outcome(Json& to, const Json& outcome, const std::string& status) {
  to["status"] = status;
  for (const char* key : {"exit_code", "cause", "message", "hint"}) to[key] = outcome.value(key, Json());
}

Json account_as_json(const Account& account) {
  Json time{{"total", as_seconds(account.total)}};
  for (const auto& [use, key, words] : kUses) {
    const auto span = account.time_of(use);
    time[key] = span ? Json(as_seconds(*span)) : Json();
  }
  return time;
}

// A head that took over knows nothing of the attempt before it but how it ended, and the events tell the rest.
Json attempt_as_json(const PastAttempt& attempt, const std::string& last_checkpoint) {
  const Json& result = attempt.result;
  const auto hosts = texts_at(result, "hosts");
  return {{"attempt", attempt.number},
          {"requeue", attempt.requeue},
          {"hosts", hosts.empty() ? attempt.hosts : hosts},
          {"world_size", attempt.world_size},
          {"resumed_from", text_or_null(attempt.resumed_from.empty() ? "" : attempt.resumed_from.front())},
          {"last_checkpoint", text_or_null(last_checkpoint)},
          {"suspect_checkpoints", list_at(result, "suspect_checkpoints")},
          {"seconds", as_seconds((attempt.ending ? attempt.ending->end : attempt.over) - attempt.began)}};
}

// Lists are joined. Of anything else, the later one holds.
void absorb(Json& report, const Json& findings) {
  for (const auto& [key, value] : findings.items()) {
    Json& known = report[key];
    if (known.is_object() && value.is_object()) {
      absorb(known, value);
    } else if (known.is_array() && value.is_array() && key != "unmatched_patterns") {
      known.insert(known.end(), value.begin(), value.end());
    } else {
      known = value;
    }
  }
}

}  // namespace

std::string status_of(const History& history) {
  const std::string status = text_at(history.outcome, "status");
  return history.is_running ? "running" : status.empty() ? "lost" : status;
}

std::string status_of(const History& history, const PastAttempt& attempt) {
  const std::string status = text_at(attempt.result, "status");
  return !status.empty() ? status : history.is_running && &attempt == &history.attempts.back() ? "running" : "lost";
}

Json make_report(const History& history) {
  Json report{{"version", 1}, {"job_id", history.id}};
  add_outcome(report, history.is_running ? Json::object() : history.outcome, status_of(history));
  report["time"] = account_as_json(account_for(history));
  Json stragglers = Json::array();
  Json attempts = Json::array();
  std::string last_checkpoint;
  for (const PastAttempt& attempt : history.attempts) {
    for (Json straggler : attempt.stragglers) {
      straggler["attempt"] = attempt.number;
      stragglers.push_back(std::move(straggler));
    }
    if (!attempt.checkpoints.empty()) last_checkpoint = attempt.checkpoints.back().path;
    if (std::string told = text_at(attempt.result, "last_checkpoint"); !told.empty()) last_checkpoint = std::move(told);
    attempts.push_back(attempt_as_json(attempt, last_checkpoint));
    add_outcome(attempts.back(), attempt.result, status_of(history, attempt));
  }
  report["stragglers"] = std::move(stragglers);
  report["attempts"] = std::move(attempts);
  report["write_conflicts"] = Json::array();
  for (const Json& findings : history.findings) absorb(report, findings);
  return report;
}

}  // namespace dlrun
