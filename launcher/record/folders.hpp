// Where jobs' records are. Each job has a folder among the user's, STATE/jobs/ID. One with an output directory gets a
// second folder there, once that directory is in use, and the first has a link to it. All of these functions may block.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/environment.hpp"

namespace dlrun {

inline constexpr std::string_view kJournalName = "events.jsonl";
inline constexpr std::string_view kOutputLinkName = "in-output-dir";

struct Record {
  std::string id;  // After a requeue, that of the job's first run.
  std::string folder;

  // The path of a file of the record, in whichever of its folders it was changed last. Empty if there is none.
  std::string find(std::string_view name) const;
  // Empty if it cannot be read.
  std::string read_journal() const;
};

// The folders that hold records. The user's is empty for one without a home.
std::string records_of_user(const Environment& environment);
std::string records_of_output(const std::string& output_directory);

// Those with a journal and an id that begins with `prefix`. The one that was written to last comes last.
std::vector<Record> list_records(const std::string& records, std::string_view prefix = "");

// `name` is dlrun's id for a job or for one of its runs, or Slurm's id, or empty. Of several, it gives the latest.
std::optional<Record> find_record(const std::string& records, const std::string& name);

// Makes a record's folder, which is private. Of what is above it, only the user's state folder is made if missing, and
// never an output directory. True if it is there now.
bool make_record_folder(const std::string& folder);

// Removes records that nobody has written to for 90 days, unless a head has a lock on the journal. Among a great many,
// it looks at a sample.
void remove_old_records(const std::string& records);

}  // namespace dlrun
