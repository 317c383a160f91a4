// The file of --report. record/report.hpp makes its text.
#pragma once

#include <string>

#include "base/result.hpp"

namespace dlrun {

// Whether it could be written now. Days of training should not end in finding that it cannot.
Result<> check_report_path(const std::string& path, const std::string& output_directory);

// Readers see the old file or the whole new one. It blocks for up to a minute, and may leave a thread stalled.
// With `yields`, it leaves a report that another head of this job has written.
Result<> write_report(const std::string& path, const std::string& job_id, const std::string& text, bool yields);

// For a head that may be killed before the end, or that tells others of it. It may block, and never replaces what
// write_report writes.
void write_interim_report(const std::string& path, const std::string& job_id, const std::string& text);

}  // namespace dlrun
