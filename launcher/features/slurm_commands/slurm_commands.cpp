// Slurm's commands read a worker's rewritten variables as options, and pass its rank on to the job that they start. So
// in a Slurm job, each worker's PATH begins with links to dlrun, which runs the real command as --original-env does.

#include <sys/stat.h>
#include <unistd.h>

#include "base/format.hpp"
#include "os/background.hpp"
#include "os/paths.hpp"
#include "variables/nesting.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

class SlurmCommands : public Service {
 public:
  explicit SlurmCommands(const NodeContext& context) : context_(context) {}

  // PATH may lead to a network file system.
  void serve(const Hold& hold) override {
    const auto find_commands = [path = Environment{*context_.command.environment.find("PATH")}] {
      std::vector<std::string> found;
      for (const char* name : {"srun", "sbatch", "salloc"}) {
        if (find_executable(name, path)) found.emplace_back(name);
      }
      return std::pair(found, own_executable());
    };
    background_.run(find_commands, [this, hold](const auto& found) { make_links(found.first, found.second); });
  }

  void equip(int /*local_rank*/, Command& command) override {
    if (!folder_.empty()) command.environment["PATH"].insert(0, folder_ + ":");
  }

 private:
  // A link that cannot be made leaves the worker with the plain command.
  void make_links(const std::vector<std::string>& names, const std::string& dlrun) {
    const std::string folder = format("{}/{}", context_.scratch, kSlurmCommandsFolder);
    if (!names.empty() && folder.find(':') == std::string::npos && mkdir(folder.c_str(), S_IRWXU) == 0) {
      for (const auto& name : names) {
        if (symlink(dlrun.c_str(), format("{}/{}", folder, name).c_str()) == 0) folder_ = folder;
      }
    }
  }

  const NodeContext& context_;
  BackgroundTasks background_;
  std::string folder_;
};

}  // namespace

std::unique_ptr<Feature> make_slurm_commands(NodeContext& context) {
  if (!lookup(context.command.environment, "SLURM_JOB_ID") || !lookup(context.command.environment, "PATH"))
    return nullptr;
  return std::make_unique<SlurmCommands>(context);
}

}  // namespace dlrun
