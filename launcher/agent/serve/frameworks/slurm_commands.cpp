// Slurm's commands read a worker's rewritten variables as options, and pass its rank on to the job that they start. So
// in a Slurm job, each worker's PATH begins with links to dlrun, which runs the real command as --original-env does.

#include <sys/stat.h>
#include <unistd.h>

#include "agent/serve/services.hpp"
#include "base/format.hpp"
#include "os/background.hpp"
#include "os/paths.hpp"
#include "variables/nesting.hpp"

namespace dlrun {
namespace {

class SlurmCommands : public Service {
 public:
  explicit SlurmCommands(const Venue& venue) : venue_(venue) {
    // PATH may lead to a network file system.
    run_in_background([this, alive = std::weak_ptr(alive_), path = Environment{*venue.environment.find("PATH")}] {
      std::vector<std::string> found;
      for (const char* name : {"srun", "sbatch", "salloc"}) {
        if (find_executable(name, path)) found.emplace_back(name);
      }
      return [this, alive, found, dlrun = own_executable()] {
        if (!alive.expired()) make_links(found, dlrun);
      };
    });
  }

  bool is_ready() const override { return ready_; }

  void equip(int /*local_rank*/, Command& command) override {
    if (!folder_.empty()) command.environment["PATH"].insert(0, folder_ + ":");
  }

 private:
  // A link that cannot be made leaves the worker with the plain command.
  void make_links(const std::vector<std::string>& names, const std::string& dlrun) {
    const std::string folder = format("{}/{}", venue_.scratch, kSlurmCommandsFolder);
    if (!names.empty() && folder.find(':') == std::string::npos && mkdir(folder.c_str(), S_IRWXU) == 0) {
      for (const auto& name : names) {
        if (symlink(dlrun.c_str(), format("{}/{}", folder, name).c_str()) == 0) folder_ = folder;
      }
    }
    ready_ = true;
    venue_.on_ready();
  }

  const Venue& venue_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  std::string folder_;
  bool ready_ = false;
};

}  // namespace

std::unique_ptr<Service> start_slurm_commands(const Venue& venue) {
  if (!lookup(venue.environment, "SLURM_JOB_ID") || !lookup(venue.environment, "PATH")) return nullptr;
  return std::make_unique<SlurmCommands>(venue);
}

}  // namespace dlrun
