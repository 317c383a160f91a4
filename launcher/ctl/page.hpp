#pragma once

#include "base/result.hpp"
#include "record/history.hpp"

namespace dlrun::ctl {

// The page of `report --html`. It has no script, and loads nothing.
Result<std::string> make_page(const History& history, const std::vector<Event>& events);

}  // namespace dlrun::ctl
