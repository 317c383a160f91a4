// The shell in which the commands of --setup run.
#pragma once

#include <string>
#include <string_view>

#include "os/spawn.hpp"
#include "protocol/spec.hpp"

namespace dlrun {

// How the shell reports. These are paths and not descriptors, which the commands could take for their own.
struct SetupChannels {
  std::string last_command;  // It runs if all went well,
  std::string state_file;    // and its output goes here.
  std::string position_file;
};

// bash, or else /bin/sh. `start` has the variables, the directory and the limits. It may block.
Command setup_command(const JobSpec& job, Command start, const SetupChannels& channels);

struct SetupPosition {
  std::string text;  // The command that runs or ran last, or the line of it that has failed.
  bool is_last = false;
};

SetupPosition read_setup_position(const JobSpec& job, std::string_view position_file);

// The workers' variables, from those that the shell began and ended with.
Environment variables_after_setup(const JobSpec& job, const Environment& before, Environment after);

}  // namespace dlrun
