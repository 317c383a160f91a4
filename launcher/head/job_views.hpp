// A running job in the words of dlrun-ctl.
#pragma once

#include <string>

#include "base/bytes.hpp"
#include "controller/controller.hpp"

namespace dlrun {

struct JobView {
  const JobSpec& job;
  const Controller& controller;
  Milliseconds age;
};

// Host, state, ranks, age and command.
Fields summary_columns(const JobView& view);

std::string status_as_table(const JobView& view, const Inspection& found);
std::string status_as_json(const JobView& view, const Inspection& found);
std::string stacks_as_text(const Inspection& found);

}  // namespace dlrun
