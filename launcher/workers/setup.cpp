#include "workers/setup.hpp"

#include "base/format.hpp"
#include "os/processes.hpp"
#include "workers/child_messages.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kTimeToStop = kSecond;

}  // namespace

void NodeSetup::apply(JobSpec job, std::string host, std::function<void(Provisioning)> on_progress, Handler on_done) {
  if (job.setup.empty()) return on_done(std::move(job));
  job_ = std::move(job);
  host_ = std::move(host);
  on_progress_ = std::move(on_progress);
  on_done_ = std::move(on_done);
  if (socket_) return tell();
  auto [own_end, other_end] = make_socket_pair();
  const Descriptor null = open_null();
  pid_ = spawn({"/proc/self/exe", {"dlrun", std::string(kSetupChildFlag)}, current_environment()},
               {other_end.get(), null.get(), null.get()})
             .pid;
  socket_.emplace(std::move(own_end), [this] { receive(); });
  socket_->send(encode_child_message(SetupTask{job_, host_}));
}

void NodeSetup::forget_handlers() {
  on_progress_ = nullptr;
  on_done_ = nullptr;
}

void NodeSetup::receive() {
  socket_->receive();
  if (socket_->has_ended()) pid_ = 0;
  while (auto news = take_child_message<SetupNews>(socket_->incoming())) news_ = std::move(news);
  if (pid_ == 0 && (!news_ || std::holds_alternative<Provisioning>(*news_)))
    news_ = Error{format("--setup was killed on {}", host_), "the node may have run out of memory"};
  tell();
}

void NodeSetup::tell() {
  if (!news_ || !on_done_) return;
  if (const auto* progress = std::get_if<Provisioning>(&*news_)) return on_progress_(*progress);
  const Handler on_done = std::exchange(on_done_, nullptr);
  if (const auto* error = std::get_if<Error>(&*news_)) return on_done(*error);
  const auto& done = std::get<SetupDone>(*news_);
  if (!done.warning.empty()) report_(Warning{done.warning});
  job_.after_setup = done.state;
  if (done.python_folder) {
    job_.user.python_folder = *done.python_folder;
    job_.program.python.clear();
  }
  on_done(std::move(job_));
}

void NodeSetup::terminate() const {
  if (pid_ == 0) return;
  for (const pid_t pid : list_family(pid_)) kill(pid, SIGTERM);
  await_children(kTimeToStop, [this](pid_t pid) { return pid != pid_; });
}

}  // namespace dlrun
