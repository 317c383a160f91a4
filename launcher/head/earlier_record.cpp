#include "head/earlier_record.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "base/format.hpp"
#include "os/paths.hpp"
#include "output/files.hpp"
#include "record/folders.hpp"

namespace dlrun {
namespace {

struct Candidate {
  std::string folder;
  std::string journal;
};

bool claim(const std::string& folder, std::int64_t requeue) {
  const std::string mark = format("{}/.requeue-{}", folder, requeue);
  return Descriptor(open(mark.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR)) || errno != EEXIST;
}

}  // namespace

// The script runs again from its top, so the oldest comes first. Arguments may have changed, as with a date in them.
std::string take_earlier_journal(const Json& job, const std::vector<std::string>& places) {
  const std::int64_t requeue = number_at(job, "requeue").value_or(0);
  const auto command = texts_at(job, "command");
  std::multimap<std::pair<bool, Milliseconds>, Candidate> candidates;
  std::vector<std::string> seen;
  for (const auto& place : places) {
    refresh_folder(place);
    for (const Record& record : list_records(place, text_at(job, "slurm_job") + "-")) {
      if (std::ranges::count(seen, record.id) > 0) continue;
      seen.push_back(record.id);
      std::string journal = record.read_journal();
      const auto events = read_events(journal);
      const auto last = std::find_if(events.rbegin(), events.rend(), [](const Event& it) { return it.name == "job"; });
      if (last == events.rend()) continue;
      const auto its_command = texts_at(last->fields, "command");
      if (number_at(last->fields, "version") != kJournalVersion || number_at(last->fields, "requeue") >= requeue ||
          text_at(last->fields, "slurm_cluster") != text_at(job, "slurm_cluster") || its_command.empty() ||
          its_command.front() != command.front())
        continue;
      candidates.emplace(std::pair(its_command != command, events.front().time),
                         Candidate{record.folder, std::move(journal)});
    }
  }
  for (auto& [order, candidate] : candidates) {
    if (claim(candidate.folder, requeue)) return std::move(candidate.journal);
  }
  return "";
}

}  // namespace dlrun
