#pragma once

#include "ctl/markup.hpp"
#include "record/account.hpp"

namespace dlrun::ctl {

// An SVG drawing of the job's time, attempts, nodes, checkpoints and step rate. page.cpp has the styles of its classes.
Element draw_timeline(const History& history, const Account& account);

}  // namespace dlrun::ctl
