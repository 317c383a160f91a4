#include "ctl/summary.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "ctl/table.hpp"
#include "os/paths.hpp"
#include "record/report.hpp"

namespace dlrun::ctl {
namespace {

std::string describe_frame(const Json& frame) {
  return format("{}:{} in {}", text_at(frame, "file"), number_at(frame, "line").value_or(0),
                text_at(frame, "function"));
}

std::vector<std::string> explain(const Json& outcome) {
  std::vector<std::string> lines;
  const std::string message = text_at(outcome, "message");
  for (const auto line : split(message, '\n')) lines.emplace_back(line);
  if (message.empty()) lines = {format("it ended with status {}", number_at(outcome, "exit_code").value_or(0))};
  if (const std::string hint = text_at(outcome, "hint"); !hint.empty()) lines.push_back("hint: " + hint);
  return lines;
}

Trouble describe_straggler(const PastAttempt& attempt, const Json& straggler) {
  Trouble trouble{
      format("{} had a straggler", label_of(attempt)),
      {format("rank {} on {} kept the others waiting for {}% of each step", number_at(straggler, "rank").value_or(0),
              text_at(straggler, "host"), span_at(straggler, "share_of_step") * 100 / kSecond)}};
  if (const Json& frames = list_at(straggler, "frames"); !frames.empty())
    trouble.lines.push_back("  " + describe_frame(frames[0]));
  if (std::string gpu = text_at(straggler, "gpu_trouble"); !gpu.empty()) trouble.lines.push_back(std::move(gpu));
  return trouble;
}

std::string or_dash(const std::string& path) { return path.empty() ? "-" : name_of(path); }

std::string as_table(Rows rows) {
  for (auto& row : rows) {
    for (auto& cell : row) cell = printable(cell);
  }
  return as_columns(rows);
}

}  // namespace

std::string command_of(const History& history) { return join(texts_at(history.job.fields, "command"), " "); }

std::string describe_moment(Milliseconds time) {
  const std::string stamp = as_timestamp(time);
  return format("{} {} UTC", stamp.substr(0, stamp.find('T')), stamp.substr(stamp.find('T') + 1, 8));
}

std::string label_of(const PastAttempt& attempt) {
  return format("attempt {}", attempt.number) +
         (attempt.requeue > 0 ? format(" after requeue {}", attempt.requeue) : "");
}

std::string headline_of(const History& history) {
  const std::string status = status_of(history);
  const auto code = history.is_running ? 0 : number_at(history.outcome, "exit_code").value_or(0);
  return format("job {}: {}{}", history.id, status,
                status == "lost" ? "; its record has no end"
                : code == 0      ? ""
                                 : format(", with status {}", code));
}

Rows time_rows(const Account& account) {
  Rows rows{{"USE", "TIME", "SHARE"}};
  for (const auto& [use, key, words] : kUses) {
    const auto time = account.time_of(use);
    const double share =
        100.0 * static_cast<double>(time.value_or(0)) / static_cast<double>(std::max<Milliseconds>(account.total, 1));
    rows.push_back(
        {account.words_for(use), time ? describe_roughly(*time) : "unknown", time ? format("{:.1f}%", share) : "-"});
  }
  return rows;
}

Rows attempt_rows(const History& history) {
  Rows rows{{"ATTEMPT", "BEGAN", "LASTED", "NODES", "RANKS", "RESUMED FROM", "SAVES", "STATUS"}};
  for (const PastAttempt& attempt : history.attempts) {
    std::int64_t saves = 0;
    for (const auto& checkpoint : attempt.checkpoints) saves += checkpoint.count;
    rows.push_back(
        {std::to_string(attempt.number) + (attempt.requeue > 0 ? format(" (requeue {})", attempt.requeue) : ""),
         "+" + describe_roughly(attempt.began - history.time.begin), describe_roughly(attempt.over - attempt.began),
         attempt.hosts.empty() ? "-" : std::to_string(attempt.hosts.size()),
         attempt.launched ? std::to_string(attempt.world_size) : "-",
         or_dash(attempt.resumed_from.empty() ? "" : attempt.resumed_from.front()), std::to_string(saves),
         status_of(history, attempt)});
  }
  return rows;
}

std::vector<Trouble> troubles_of(const History& history) {
  const auto after = [&](Milliseconds time) {
    return describe_roughly(std::max<Milliseconds>(0, time - history.time.begin));
  };
  std::vector<Trouble> troubles;
  for (const PastAttempt& attempt : history.attempts) {
    for (const Json& straggler : attempt.stragglers) troubles.push_back(describe_straggler(attempt, straggler));
    for (const auto& [begin, end] : attempt.stalls)
      troubles.push_back(
          {format("{} stalled at +{}, for {}", label_of(attempt), after(begin), describe_roughly(end - begin))});
    const std::string status = status_of(history, attempt);
    const std::string when = after(attempt.ending ? attempt.ending->end : attempt.over);
    if (status == "lost") troubles.push_back({format("{} was last heard of at +{}", label_of(attempt), when)});
    if (status == "failed" || status == "stopped") {
      troubles.push_back({format("{} {} at +{}", label_of(attempt), status == "failed" ? status : "was stopped", when),
                          explain(attempt.result)});
    }
  }
  const std::string message = text_at(history.outcome, "message");
  if (!message.empty() && (history.attempts.empty() || message != text_at(history.attempts.back().result, "message")))
    troubles.push_back({"the job's end", explain(history.outcome)});
  return troubles;
}

std::string summarise(const History& history) {
  const Account account = account_for(history);
  std::string text = format("{}\ncommand: {}\nbegan at {} on {}; {} in all\n\n{}\n{}", printable(headline_of(history)),
                            printable(command_of(history)), describe_moment(history.time.begin),
                            printable(text_at(history.job.fields, "host")), describe_roughly(account.total),
                            as_table(time_rows(account)), as_table(attempt_rows(history)));
  for (const auto& [heading, lines] : troubles_of(history)) {
    text += format("\n{}{}\n", heading, lines.empty() ? "" : ":");
    for (const auto& line : lines) text += format("  {}\n", printable(line));
  }
  return text;
}

}  // namespace dlrun::ctl
