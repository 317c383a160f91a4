#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "launch/launch.hpp"
#include "plan/network.hpp"
#include "plan/placement.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// torchrun's flags for nodes that find each other, as they were given.
struct JoinOptions {
  std::optional<int> node_rank;
  std::optional<std::string> master_address;
  std::optional<std::string> endpoint_host;  // Of --rdzv-endpoint, without brackets.
  std::optional<int> endpoint_port;
  bool is_dynamic = false;  // --rdzv-backend c10d: the nodes need no --node-rank.
  bool standalone = false;
  std::optional<bool> is_host;
  std::optional<Milliseconds> timeout;    // For the other nodes to arrive.
  std::optional<Milliseconds> last_call;  // For more than the fewest nodes to arrive.
  std::optional<std::string> secret_file;
};

// Something to tell the user before the job starts.
struct Note {
  Verbosity verbosity;
  std::string text;
};

// What the command line and the PET_ variables say, before any file has been read.
struct Request {
  enum class Action { kLaunch, kDryRun, kCheck, kHelp, kVersion };

  Action action = Action::kLaunch;
  bool json = false;
  bool helps_with_peers = false;

  Shape shape;
  std::optional<std::string> hostfile;
  std::vector<std::string> hosts;
  std::vector<std::string> includes;
  std::vector<std::string> excludes;
  bool simulate = false;

  std::optional<Via> via;
  std::optional<std::vector<std::string>> ssh_command;
  std::vector<std::string> slurm_arguments;
  std::optional<std::string> remote_dlrun;
  InterfaceFilter interfaces;

  std::vector<std::string> exports;
  bool exports_all = true;
  std::vector<std::string> exported_names;  // Otherwise.
  std::vector<std::string> env_files;
  StreamOptions streams;
  OutputOptions output;  // Its directory is still a pattern.
  std::optional<std::string> writer_host;
  BindOptions binding;
  bool overlaps = false;
  bool sees_all_gpus = false;  // Said outright.
  OutputStyle style;
  bool detaches = false;
  Timeouts timeouts;
  Program program;
  FrameworkOptions frameworks;
  TorchrunOptions torchrun;
  Recovery recovery;
  GuardOptions guards;
  JoinOptions join;
  std::vector<std::string> setup;
  SyncOptions sync;            // Its directory is as typed,
  ContainerOptions container;  // and so are its paths.
  std::vector<std::string> pyxis_options;
  std::optional<std::string> report_path;
  std::optional<std::string> directory;  // The workers', if not the present one.
  std::vector<Note> notes;

  bool names_hosts() const { return hostfile || !hosts.empty(); }
};

}  // namespace dlrun
