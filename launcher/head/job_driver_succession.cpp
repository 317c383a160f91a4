// The part of JobDriver that passes the job to another head, or takes it over from one.

#include <unistd.h>

#include "agent/witness.hpp"
#include "base/format.hpp"
#include "head/job_driver.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "record/folders.hpp"

namespace dlrun {

void JobDriver::bequeath_launch() {
  if (followers_ != nullptr || (!launch_.settings.has_successors && !launch_.settings.may_move)) return;
  Launch launch = launch_;
  launch.detaching.at_start = false;
  if (launch.detaching.obstacle) launch.report_path.reset();  // It is a stream of this terminal's.
  if (auto& path = launch.report_path) path = resolve_path(real_path(".").value_or("/"), *path);
  controller_.replicator().set_launch(pack_launch(launch));
}

void JobDriver::inherit() {
  if (followers_ == nullptr) head_.replace_terminal(kept_output_);
  const bool has_moved = inheritance_->attempt.has_value();
  Actions actions = controller_.inherit(std::move(*inheritance_), monotonic_now());
  if (!has_moved) return perform(std::move(actions));

  const std::vector<CallBack> agents = controller_.linked_members();
  roll_call_.emplace(agents, head_.secret(), [this, agents, actions](auto links) {
    if (links) return on_arrived(agents, std::move(*links), actions);
    write_all(STDERR_FILENO, links.error().message);
    _exit(kExitOwnFailure);
  });
}

// The first action is the launch of the attempt that is running.
void JobDriver::on_arrived(const std::vector<CallBack>& agents, std::vector<std::shared_ptr<Link>> links,
                           Actions actions) {
  for (std::size_t index = 0; index < agents.size(); ++index)
    attach(agents[index].agent, agents[index].member, std::move(links[index]));
  inheritance_.reset();
  journal_.add_head(launch_.settings.head_host, Journal::HeadChange::kMoved);
  head_.on_attempt_started(std::get<Launched>(actions.front()).plan, controller_.attempt().number());
  actions.erase(actions.begin());
  perform(std::move(actions));
  perform(controller_.on_replicator_change(monotonic_now()));
  look_for_witness();
}

void JobDriver::attach(int agent, Member member, std::shared_ptr<Link> link) {
  head_.branches().add_child(agent);
  if (followers_ != nullptr) return followers_->attach(agent, std::move(member.name), std::move(link));
  head_.branches().attach(agent, std::move(member), std::move(link));
}

void JobDriver::detach() {
  head_.replace_terminal(kept_output_);
  is_moving_ = launch_.settings.may_move;
  perform(controller_.detach(as_string(head_.secret()), monotonic_now()));
  if (!launch_.settings.may_move) detachment_.release_front(FrontRelease::Sequel::kExit, own_host_name(), nullptr);
}

void JobDriver::on_not_moved(const Error& reason) {
  is_moving_ = false;
  if (is_stopping()) return;
  head_.say(Verbosity::kQuiet, "the job's head cannot move to a node: " + reason.message);
  detachment_.release_front(FrontRelease::Sequel::kExit, own_host_name(), nullptr);
}

// The ssh clients die with this process, and the agents outlive them.
void JobDriver::on_resigned(const std::string& successor) {
  journal_.abandon();
  call_backs_.cancel_all();
  if (followers_ != nullptr) return followers_->on_resigned(successor);
  kept_output_.abandon();
  head_.replace_terminal(kept_output_);
  head_.branches().close();
  if (!is_moving_) head_.say(Verbosity::kQuiet, format("{} has taken over the job, which is detached now", successor));
  detachment_.release_front(is_moving_ ? FrontRelease::Sequel::kExit : FrontRelease::Sequel::kAttach, successor,
                            stop_event_loop);
}

Milliseconds JobDriver::lease_age() const { return controller_.replicator().lease_age(monotonic_now()); }

bool JobDriver::note_output(int agent, const Output& output) {
  if (controller_.replicator().note_output(agent, output.sequence)) return true;
  replicate_output("");  // The agent is to hear that it is safe.
  return false;
}

void JobDriver::replicate_output(std::string_view bytes) {
  controller_.replicator().append_output(bytes);
  perform(controller_.on_replicator_change(monotonic_now()));
}

void JobDriver::replicate_journal() {
  if (!launch_.settings.has_successors && !launch_.settings.may_move) return;
  if (controller_.replicator().set_journal(journal_.text(), journal_.revision()))
    perform(controller_.on_replicator_change(monotonic_now()));
}

// The voters find the folder only if they share the directory with this head, since the job's id is random.
void JobDriver::look_for_witness() {
  const JobSettings& settings = launch_.settings;
  const OutputOptions& output = settings.job.output;
  if (!settings.has_successors || settings.may_move || output.directory.empty() || output.per_node) return;
  if (std::exchange(has_looked_for_witness_, true) || controller_.replicator().has_witness_folder()) return;
  const std::string record = resolve_path(records_of_output(output.directory), settings.job.id);
  const std::string folder = format("{}/witness-{}", record, controller_.replicator().term());
  background_.run([record, folder] { return make_record_folder(record) && make_witness_folder(folder); },
                  [this, folder](bool is_made) {
                    if (is_made) controller_.replicator().set_witness_folder(folder);
                    perform(controller_.on_replicator_change(monotonic_now()));
                  });
}

void JobDriver::ask_witness(const std::string& file) {
  background_.run([file] { return make_witness_file(file, Witness::kFoundHeads); },
                  [this](Witness witness) {
                    controller_.replicator().on_witness(witness);
                    perform(controller_.on_replicator_change(monotonic_now()));
                  });
}

}  // namespace dlrun
