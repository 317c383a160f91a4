#include "rendezvous/deputy.hpp"

#include <algorithm>
#include <csignal>

#include "base/format.hpp"

namespace dlrun {
namespace {

bool is_job_id(const std::string& text) {
  return !text.empty() && text.find_first_not_of("0123456789abcdef-") == std::string::npos;
}

}  // namespace

Deputy::Deputy(Setup setup, const Meeting& meeting, Approach::Reception reception)
    : Station(std::move(setup)),
      meeting_(meeting),
      reception_(std::move(reception)),
      agent_(reception_.welcome->agent) {}

void Deputy::begin() {
  const auto on_broken = [this](const std::string& reason) {
    should_return_ = meeting_.stays_open && meeting_.recovery.max_restarts > 0 && stop_signal_ == 0;
    end(Error{format("{} lost the job's launcher at {}: {}", meeting_.self.host, meeting_.place.at(0), reason),
              should_return_ ? "this node has stopped its ranks, and tries to join again"
                             : "its own messages tell why, unless its host has failed"});
  };
  reception_.link->set_handlers(
      {.on_link_message = [this](LinkEnvelope envelope) { on_link_message(std::move(envelope)); },
       .on_order = [this](OrderEnvelope envelope) { on_order(std::move(envelope)); },
       .on_broken = on_broken});
  for (auto& envelope : std::exchange(reception_.messages, {})) reception_.link->deliver(std::move(envelope));
  if (!reception_.link->is_open()) on_broken(std::string(Link::kClosedByPeer));
}

void Deputy::on_link_message(LinkEnvelope envelope) {
  LinkMessage& message = envelope.message;
  if (const auto* adoption = std::get_if<Adopt>(&message)) return reception_.link->keep_alive(adoption->timeouts.node);
  if (auto* verdict = std::get_if<Verdict>(&message)) {
    // An outer launcher gathers all the nodes' streams, and the launcher has written the report to its own.
    if (verdict->failure && !meeting_.outer.empty()) verdict->failure->message.clear();
    end(std::move(verdict->failure));
  }
}

void Deputy::on_order(OrderEnvelope envelope) {
  Order& message = envelope.message;
  if (std::holds_alternative<Input>(message)) return;
  if (auto* preparation = std::get_if<Prepare>(&message)) {
    attempt_ = preparation->attempt;
    preparation->job = own_job_within(preparation->job);
  }
  if (const auto* start = std::get_if<Start>(&message)) {
    on_launched();
    console_.label_ranks(launch_.settings.job, {{start->node}, start->node.first_rank + start->node.workers});
  }
  if (std::holds_alternative<Prepare>(message) || std::holds_alternative<Stop>(message))
    stopping_ = std::holds_alternative<Stop>(message);
  branches_.send(envelope);
}

// %j and %t in the output directory are the launcher's to fill in.
JobSpec Deputy::own_job_within(const JobSpec& launchers) const {
  JobSpec job = launch_.settings.job;
  if (is_job_id(launchers.id)) job.id = launchers.id;
  job.recovery = launchers.recovery;
  const std::string& directory = launchers.output.directory;
  if (!meeting_.output_stem.empty() && directory.starts_with(meeting_.output_stem) &&
      (directory + "/").find("/../") == std::string::npos)
    job.output.directory = directory;
  return job;
}

void Deputy::on_report(ReportEnvelope envelope) {
  narrow_interfaces(envelope, launch_.settings.interfaces);
  reception_.link->send(envelope);
}

void Deputy::on_failure(Error error) { tell(Refused{std::move(error)}); }

void Deputy::on_branches_done() { reception_.link->send({agent_.value_or(0), Finished{}}); }

// A reader that has gone, or a second Ctrl-C, waits for no answer.
void Deputy::on_stop_signal(int signal) {
  if (stop_signal_ == 0) stop_signal_ = signal;
  should_return_ = false;
  tell(Interrupted{signal});
  if (signal == SIGKILL) branches_.send({kEveryAgent, Stop{SIGKILL}});
}

void Deputy::on_impatience() { end(stopped_by_signal(stop_signal_, "").failure); }

void Deputy::tell(Report message) { reception_.link->send({agent_.value_or(0), std::move(message), attempt_}); }

void Deputy::end(std::optional<Error> failure) {
  reception_.link->close();
  if (!has_concluded()) conclude({std::move(failure)}, false);
}

void narrow_interfaces(ReportEnvelope& report, const InterfaceFilter& filter) {
  auto* ready = std::get_if<Ready>(&report.message);
  if (ready != nullptr) std::erase_if(ready->interfaces, [&](const Interface& it) { return !filter.admits(it); });
}

}  // namespace dlrun
