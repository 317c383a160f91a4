#pragma once

// The commands that act as a rank. Each returns its exit status, or an error to print.

#include "base/result.hpp"
#include "client/job.hpp"
#include "out/arguments.hpp"

namespace dlrun::out {

Error as_error(const client::Failure& failure);

Result<int> publish(client::Job& job, const Arguments& arguments);
Result<int> remove(client::Job& job, const Arguments& arguments);
Result<int> once(client::Job& job, const Arguments& arguments);
Result<int> checkpoint(client::Job& job, const Arguments& arguments);
Result<int> barrier(client::Job& job, const Arguments& arguments);
Result<int> broadcast(client::Job& job, const Arguments& arguments);
Result<int> heartbeat(client::Job& job, const Arguments& arguments);
Result<int> stop_requested(client::Job& job, const Arguments& arguments);
Result<int> rank_dir(client::Job& job, const Arguments& arguments);

// Takes the place of checkpoint when the arguments have a bad value.
void forfeit_checkpoint(const Arguments& arguments);

}  // namespace dlrun::out
