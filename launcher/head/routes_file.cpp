#include "head/routes_file.hpp"

#include <unistd.h>

#include <future>
#include <mutex>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bootstrap/remote_command.hpp"
#include "os/paths.hpp"
#include "record/folders.hpp"
#include "record/routes.hpp"

namespace dlrun {
namespace {

constexpr std::chrono::milliseconds kTimeToRemove(200);

Routes plan_routes(const std::vector<std::string>& client, const std::vector<Host>& hosts) {
  const Environment environment = current_environment();
  Routes routes{real_path(".").value_or("/")};
  for (const Host& host : hosts) {
    auto command = ssh_command(client, host, {"/bin/sh"}, environment);
    if (!command) continue;
    command->arguments[0] = resolve_path(routes.directory, command->path);
    routes.nodes.push_back({host.name, std::move(command->arguments)});
  }
  return routes;
}

}  // namespace

struct RoutesFile::Shared {
  std::string folder;
  std::mutex mutex;
  bool is_removed = false;
};

RoutesFile::RoutesFile(const Launch& launch, std::function<void(const std::string&)> warn)
    : launch_(launch), warn_(std::move(warn)) {}

void RoutesFile::write(bool is_for_detach) {
  std::vector<Host> hosts;
  for (std::size_t index = 0; index < launch_.ways.size(); ++index) {
    if (launch_.ways[index] == Via::kSsh) hosts.push_back(launch_.settings.hosts[index]);
  }
  const std::string records = records_of_user(current_environment());
  if (shared_ || hosts.empty() || records.empty()) return;
  shared_ = std::make_shared<Shared>();
  shared_->folder = resolve_path(records, launch_.settings.job.id);
  is_busy_ = true;
  background_.run(
      [shared = shared_, client = launch_.transport.ssh_command, hosts] {
        const Routes routes = plan_routes(client, hosts);
        const std::lock_guard lock(shared->mutex);
        return shared->is_removed ? 0 : write_routes(shared->folder, routes);
      },
      [this, is_for_detach](int problem) {
        is_busy_ = false;
        if (problem == 0 || !is_for_detach) return;
        warn_(format("cannot write {}/{}: {}; dlrun-ctl may find the job only on its nodes", printable(shared_->folder),
                     kRoutesName, error_text(problem)));
      });
}

void RoutesFile::remove() {
  if (!shared_) return;
  const auto promise = std::make_shared<std::promise<void>>();
  const auto removed = promise->get_future();
  run_detached([promise, shared = shared_] {
    const std::lock_guard lock(shared->mutex);
    shared->is_removed = true;
    unlink(resolve_path(shared->folder, kRoutesName).c_str());
    promise->set_value();
  });
  removed.wait_for(kTimeToRemove);
}

}  // namespace dlrun
