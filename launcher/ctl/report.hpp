// `report`, and the part of `list --all` that comes from records.
#pragma once

#include <functional>

#include "ctl/search.hpp"
#include "record/folders.hpp"

namespace dlrun::ctl {

struct ReportRequest {
  std::string job;  // As typed: an id, a folder with a record or an output directory, or empty.
  bool json = false;
  std::string html;  // A file; empty for none.
};

// `name` is as in ReportRequest.
std::optional<Record> record_called(const std::string& name);

// For a job that no head has answered for: whether its journal shows life on another host.
bool seems_to_run(const Record& record);

// What is to be printed. `ask_journal` gets a running job's from its head.
Result<std::string> report(const ReportRequest& request, const Findings& running,
                           const std::function<Result<std::string>(const FoundJob&)>& ask_journal);

// In the columns of `list`, for the user's jobs that are not among the `running`. The latest comes last.
std::vector<Fields> recorded_jobs(const std::vector<FoundJob>& running);

}  // namespace dlrun::ctl
