// The file of --report; docs/failures.md describes it.
#pragma once

#include <string>

#include "controller/actions.hpp"

namespace dlrun {

// Whether it could be written now. Days of training should not end in finding that it cannot.
Result<> check_report_path(const std::string& path, const std::string& output_directory);

// Readers see the old file or the whole new one. It blocks for up to a minute, and may leave a thread stalled.
Result<> write_report(const std::string& path, const JobSpec& job, int exit_status, const Conclude& conclusion);

// For a launcher that may be killed before the end. It does not wait, and never replaces what write_report writes.
void write_interim_report(const std::string& path, const JobSpec& job, const Conclude& conclusion);

}  // namespace dlrun
