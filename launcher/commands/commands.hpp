// What dlrun does with a command line. Each command returns the exit status.
#pragma once

#include <functional>
#include <string_view>

#include "cli/request.hpp"
#include "launch/launch.hpp"

namespace dlrun {

// Decides the launch, and runs the command that the request asks for.
Result<int> run_request(Request request);

// A job whose nodes join.
Result<int> run_joined(Launch launch);

// The leader that a follower has started, since the one before is lost.
int run_next_leader();

// A head that an agent has started, since the job's head has moved here or is lost.
int run_node_head();

// --check: starts an agent on every node, and prints what they find.
Result<int> run_check(Launch launch, bool as_json, const Environment& environment);

// --dry-run: prints the plan, and starts nothing.
Result<int> run_dry(const Launch& launch, bool as_json);

// Takes a text piece by piece, since that of a million ranks would fill the memory.
using TextSink = std::function<void(std::string_view)>;

void write_preview_as_table(const Launch& launch, const Preview& preview, const TextSink& write);
// Shows only the variables that dlrun sets, since the user's may hold secrets.
void write_preview_as_json(const Launch& launch, const Preview& preview, const TextSink& write);

// These write to stdout and to stderr, and return the status to exit with.
int print(std::string_view text);
int fail(const Error& error);

}  // namespace dlrun
