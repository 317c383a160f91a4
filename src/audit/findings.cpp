#include "audit/findings.hpp"

#include <algorithm>
#include "audit/paths.hpp"
#include "audit/stamps.hpp"
#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {

// Ranks are numbered anew in each attempt, so of a finding that repeats the first stands.
void Findings::absorb(const Findings& later) {
  audited |= later.audited;
  directory = later.directory;
  std::set<std::string> known;
  ConflictQuota quota;
  for (const auto& conflict : conflicts) {
    known.insert(conflict.path);
    quota.admit(conflict.path);
  }
  for (const auto& conflict : later.conflicts) {
    if (known.contains(conflict.path)) continue;
    if (quota.admit(conflict.path)) {
      conflicts.push_back(conflict);
    } else {
      ++surplus_conflicts;
    }
  }
  surplus_conflicts += later.surplus_conflicts;
  forgotten += later.forgotten;
  for (const auto& found : later.clutter) {
    if (std::none_of(clutter.begin(), clutter.end(), [&](const Clutter& it) { return it.glob == found.glob; }))
      clutter.push_back(found);
  }
  unguarded_hosts = later.unguarded_hosts;
  for (const auto& [pattern, has_matched] : later.patterns) patterns[pattern] |= has_matched;
  diverted_ranks.insert(later.diverted_ranks.begin(), later.diverted_ranks.end());
  diversions.insert(diversions.end(), later.diversions.begin(), later.diversions.end());
}

std::vector<int> ranks_in(const RanksByChange& changes) {
  std::set<int> all;
  for (const auto& [change, ranks] : changes) all.insert(ranks.begin(), ranks.end());
  return {all.begin(), all.end()};
}

namespace {

constexpr std::size_t kShownLines = 12;

std::string in_words(const std::set<int>& ranks) { return describe_ranks({ranks.begin(), ranks.end()}); }

std::string in_words(const RanksByChange& changes) {
  std::vector<std::string> parts;
  for (const auto& [change, name, words] : kChangeNames) {
    if (changes.contains(change)) parts.push_back(format("{} by {}", words, in_words(changes.at(change))));
  }
  return join(parts, "; ");
}

std::string amount(std::int64_t files, std::int64_t bytes) {
  return format("{} ({})", count_of(files, "file"), describe_bytes(bytes));
}

std::string indent(const std::vector<std::string>& lines) {
  std::string text;
  for (std::size_t index = 0; index < std::min(lines.size(), kShownLines); ++index) text += "\n  " + lines[index];
  if (lines.size() > kShownLines) text += format("\n  and {} more; --report lists them", lines.size() - kShownLines);
  return text;
}

Paragraph describe_conflicts(const Findings& findings) {
  if (findings.conflicts.empty()) return {"--audit-writes: no path was changed by more than one rank"};
  std::vector<std::string> lines;
  std::vector<std::string> flags;
  std::vector<std::string> among_leaders;
  std::int64_t without_flag = findings.surplus_conflicts;
  const auto suggest = [&](const std::vector<std::string>& similar) {
    std::string flag = flag_for(similar, findings.directory);
    if (std::find(flags.begin(), flags.end(), flag) == flags.end()) flags.push_back(std::move(flag));
  };
  for (const auto& group : group_similar(findings.conflicts)) {
    RanksByChange changes;
    for (const Conflict* conflict : group) {
      for (const auto& [change, ranks] : conflict->changes) changes[change].insert(ranks.begin(), ranks.end());
    }
    const auto paths = paths_of(group);
    const std::string shown = format("'{}'", show_path(fold(paths), findings.directory));
    lines.push_back(
        format("{}{}: {}", shown, paths.size() == 1 ? "" : format(" ({} paths)", paths.size()), in_words(changes)));
    if (lines.size() > kShownLines) {
      without_flag += std::ssize(paths);
    } else {
      suggest(paths);
      // Or each rank would rename its own temporary file onto the real one.
      if (!group.front()->new_path.empty()) suggest({group.front()->new_path});
    }
    if (std::all_of(group.begin(), group.end(), [](const Conflict* it) { return it->among_node_leaders; }))
      among_leaders.push_back(shown);
  }
  const std::int64_t count = std::ssize(findings.conflicts) + findings.surplus_conflicts;
  std::string text = format(
      "--audit-writes: more than one rank changed {}{}{}", count_of(count, "path"),
      findings.surplus_conflicts == 0 ? "" : format("; {} of them are", findings.conflicts.size()), indent(lines));
  if (!among_leaders.empty()) {
    text +=
        format("\nhint: only the first rank of each node changed {}; is LOCAL_RANK == 0 used where RANK == 0 is meant?",
               join_briefly(among_leaders));
  }
  text += format("\nhint: if the writer's version is all that you need, add {}", join(flags, " "));
  if (without_flag > 0) {
    text +=
        format("\nhint: these flags may not cover the {} not shown; give the folder instead, or audit again with them",
               count_of(without_flag, "path"));
  }
  return {std::move(text), true};
}

Paragraph describe_clutter(const Clutter& clutter, std::string_view directory) {
  std::set<int> ranks;
  std::vector<std::string> lines;
  for (const auto& [rank, path] : clutter.first_by_rank) {
    ranks.insert(rank);
    lines.push_back(format("rank {}: '{}'", rank, show_path(path, directory)));
  }
  return {format("--audit-writes: {} made {} of their own{}\nhint: to keep only the writer's, add {}", in_words(ranks),
                 clutter.glob == kEventFileGlob ? "event files" : "time-stamped folders", indent(lines),
                 flag_for_glob(clutter.glob, directory)),
          true};
}

std::string describe_group(const FileGroup& group, std::string_view directory) {
  return format("'{}': {} of {}", show_path(group.path, directory), amount(group.files, group.bytes),
                in_words(group.ranks));
}

Paragraph describe_diversion(const Diversion& diversion, std::string_view directory) {
  std::vector<std::string> lines;
  lines.reserve(diversion.groups.size());
  for (const auto& group : diversion.groups) lines.push_back(describe_group(group, directory));
  return {format("--writer-only: diverted {} of {} to '{}'{}", amount(diversion.files, diversion.bytes),
                 in_words(diversion.ranks), show_path(diversion.folder, directory), indent(lines))};
}

Paragraph describe_unique_files(const Diversion& diversion, std::string_view directory) {
  std::vector<std::string> lines;
  for (const auto& similar : group_similar(diversion.unique_files)) {
    FileGroup group{.path = fold(paths_of(similar)), .files = std::ssize(similar)};
    for (const PrivateFile* file : similar) {
      group.ranks.insert(file->rank);
      group.bytes += file->bytes;
    }
    lines.push_back(describe_group(group, directory));
  }
  return {format("warning: --writer-only diverted {} that the writer did not make; if these are checkpoint shards, "
                 "the checkpoint is incomplete without them{}\n"
                 "hint: each is kept under its full path in '{}/rank-RANK'; copy them back, and narrow the pattern",
                 count_of(std::ssize(diversion.unique_files), "file"), indent(lines),
                 show_path(diversion.folder, directory)),
          true};
}

void add_diversions(const Findings& findings, std::vector<Paragraph>& paragraphs) {
  for (const auto& [pattern, has_matched] : findings.patterns) {
    if (has_matched) continue;
    paragraphs.push_back({format("--writer-only {} matched nothing that any rank changed", quote(pattern)), true});
  }
  if (findings.diversions.empty() && !findings.diverted_ranks.empty()) {
    paragraphs.push_back(
        {format("--writer-only: diverted the changes of {}, which left no file", in_words(findings.diverted_ranks))});
  }
  for (const auto& diversion : findings.diversions) {
    if (diversion.files > 0) paragraphs.push_back(describe_diversion(diversion, findings.directory));
  }
  for (const auto& diversion : findings.diversions) {
    if (!diversion.unique_files.empty()) paragraphs.push_back(describe_unique_files(diversion, findings.directory));
    if (diversion.is_complete) continue;
    paragraphs.push_back({format("warning: dlrun could not look through all of '{}'; it may hold files that the writer "
                                 "did not make, such as checkpoint shards",
                                 show_path(diversion.folder, findings.directory)),
                          true});
  }
}

}  // namespace

std::string announce(const Conflict& conflict, std::string_view directory) {
  return format("write conflict on '{}': {}", show_path(conflict.path, directory), in_words(conflict.changes));
}

std::vector<Paragraph> summarise(const Findings& findings) {
  std::vector<Paragraph> paragraphs;
  if (findings.audited) paragraphs.push_back(describe_conflicts(findings));
  if (findings.audited && findings.forgotten > 0) {
    paragraphs.push_back({format("--audit-writes: to bound its memory it forgot {}, and may have missed a conflict",
                                 count_of(findings.forgotten, "record"))});
  }
  for (const auto& clutter : findings.clutter) paragraphs.push_back(describe_clutter(clutter, findings.directory));
  if (!findings.unguarded_hosts.empty()) {
    paragraphs.push_back({format("the ranks on {} were not guarded; give every node the same flags",
                                 join_briefly(findings.unguarded_hosts)),
                          true});
  }
  add_diversions(findings, paragraphs);
  return paragraphs;
}

}  // namespace dlrun
