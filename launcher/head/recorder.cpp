#include "head/recorder.hpp"

#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "head/descriptions.hpp"
#include "os/spawn.hpp"
#include "record/account.hpp"
#include "record/report.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kLongestMessage = 8192;
constexpr std::size_t kMostResumptions = 64;  // In one attempt. Each rank may load a file of its own.

Json checkpoint_as_json(const std::string& path, std::optional<std::int64_t> step, Milliseconds duration) {
  return {{"path", path}, {"step", step ? Json(*step) : Json()}, {"seconds", as_seconds(duration)}};
}

}  // namespace

void Recorder::on_milestone(const Milestone& milestone) {
  std::visit(
      Overloaded{
          [&](const AttemptBegan& began) {
            attempt_ = {};
            was_interrupted_ |= began.number > 0;
            journal_.set_attempt(began.number);
            journal_.add("attempt");
          },
          [&](const Commit& commit) {
            journal_.add("checkpoint", checkpoint_as_json(commit.path, commit.step, commit.duration));
          },
          [&](const Straggler& straggler) { journal_.add("straggler", straggler_as_json(straggler)); },
          [&](const Stalled& stall) {
            was_interrupted_ = true;
            journal_.add("stall", {{"seconds", as_seconds(stall.duration)}, {"seconds_ago", as_seconds(stall.ago)}});
          },
          [&](const AttemptEnded& ended) {
            Json fields = outcome_as_json(ended.outcome, ended.outcome.exit_status(), secrets_);
            fields["unnoticed"] = as_seconds(ended.unnoticed);
            journal_.add("ended", std::move(fields));
          },
          [&](const AttemptCleared& cleared) {
            add_result(cleared.record);
            add_findings(cleared.findings.get());
            last_cleared_ = cleared.record.number;
          },
      },
      milestone.what);
}

void Recorder::on_launch(const Launched& launched) {
  set_queued(false);
  Json hosts = Json::array();
  for (const NodePlan& node : launched.plan.nodes) hosts.push_back(node.host);
  journal_.add("launched", {{"world_size", launched.world.size},
                            {"hosts", std::move(hosts)},
                            {"resumed_from", text_or_null(launched.world.resume_from)}});
  journal_.on_output_in_use();
}

void Recorder::on_report(const ReportEnvelope& envelope) {
  const Report& message = envelope.message;
  if (envelope.agent < 0 || envelope.agent >= std::ssize(controller_.hosts())) return;
  const std::string& host = controller_.hosts()[envelope.agent].name;
  if (const auto* stop = std::get_if<Interrupted>(&message)) on_signal(stop->signal, host);
  if (const auto* signalled = std::get_if<Signalled>(&message)) on_signal(signalled->number, host);
  if (envelope.attempt != controller_.attempt().number()) return;
  if (const auto* call = std::get_if<HookCall>(&message)) on_hook_call(call->fields);
  if (const auto* progress = std::get_if<Progress>(&message); progress != nullptr && progress->round == 0)
    add_sign("collective");
}

void Recorder::on_hook_call(const Fields& fields) {
  const auto is = [&](std::string_view name, std::size_t arguments) {
    return fields.size() > arguments && fields[0] == name;
  };
  if (is("saved", 2)) {
    const Milliseconds duration = is("saved", 4) ? parse_natural(fields[4]).value_or(0) : 0;
    journal_.add("checkpoint", checkpoint_as_json(fields[1], parse_natural(fields[2]), duration));
  }
  if (is("loaded", 1) && !controller_.script().loaded().empty() && attempt_.resumed_from.size() < kMostResumptions &&
      attempt_.resumed_from.insert(fields[1]).second)
    journal_.add("resumed", {{"path", fields[1]}});
  if (is("training", 1)) add_sign(fields[1] == "framework" ? "framework" : "optimizer");
  if (const auto step = is("at_step", 1) || is("reached", 1) ? parse_natural(fields[1]) : std::nullopt) {
    if (std::exchange(attempt_.step, step) != step) journal_.add("step", {{"step", *step}});
  }
}

void Recorder::add_sign(const std::string& sign) {
  if (attempt_.signs.insert(sign).second) journal_.add("training", {{"sign", sign}});
}

void Recorder::on_message(const std::string& text, bool is_warning) {
  if (text.empty()) return;
  journal_.add("message", {{"text", secrets_.hide_in(text).substr(0, kLongestMessage)}, {"warning", is_warning}});
}

void Recorder::on_signal(int signal, const std::string& host) {
  journal_.add("signal", {{"signal", signal_name(signal)}, {"host", text_or_null(host)}});
}

void Recorder::set_queued(bool is_queued) {
  if (std::exchange(is_queued_, is_queued) != is_queued) journal_.add(is_queued ? "queued" : "granted");
}

void Recorder::add_result(const AttemptRecord& record) { journal_.add("result", result_as_json(record, secrets_)); }

void Recorder::add_findings(const Findings* findings) {
  if (findings != nullptr) journal_.add("findings", findings_as_json(*findings));
}

void Recorder::on_foreseen(const Conclude& conclusion) {
  on_concluded(conclusion);
  journal_.add("stopping", outcome_as_json(conclusion.outcome, conclusion.outcome.exit_status(), secrets_));
}

void Recorder::on_concluded(const Conclude& conclusion) {
  if (conclusion.attempts.empty() || conclusion.attempts.back().number <= last_cleared_) return;
  add_result(conclusion.attempts.back());
  add_findings(conclusion.findings.get());
}

void Recorder::on_end(const Outcome& outcome, int status) {
  journal_.add("end", outcome_as_json(outcome, status, secrets_));
}

std::string Recorder::report() const {
  return dump_json(make_report(read_history(read_events(journal_.text()))), 2) + "\n";
}

std::string Recorder::time_account() const {
  if (!was_interrupted_ && journal_.revision() == 0) return "";  // Most jobs need not read their journal.
  const Account account = account_for(read_history(read_events(journal_.text()), wall_clock_now()));
  return account.was_interrupted ? describe(account) : "";
}

}  // namespace dlrun
