#include "sync/side_copies.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <tuple>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "output/digest.hpp"
#include "output/files.hpp"

namespace dlrun::snapshot {
namespace {

// Not a link to one.
bool is_folder(const std::string& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

class Merge {
 public:
  Merge(std::string side, std::string main) : side_(std::move(side)), main_(std::move(main)) {}

  // If it `continues` a file that the job was given, the later version is the one to keep.
  void add(const std::string& path, bool continues) {
    const std::string from = under(side_, path);
    const std::string to = under(main_, path);
    if (is_folder(from) && is_folder(to)) {
      folders_.push_back(path);
      for (const auto& name : list_directory(from)) {
        if (name != kPythonCache) add(under(path, name), continues);
      }
    } else if (!is_present(to) || (continues && stamp_of(from).modified > stamp_of(to).modified)) {
      moves_.push_back(path);
    } else {
      clashes_.push_back(path);
    }
  }

  const std::vector<std::string>& clashes() const { return clashes_; }
  bool is_empty() const { return moves_.empty(); }

  Result<> carry_out(SetAside& aside) const {
    for (const auto& path : moves_) {
      const std::string to = under(main_, path);
      if (auto taken = is_present(to) ? aside.take(main_, path) : Done{}; !taken) return taken;
      make_directories(parent_of(to));
      if (std::rename(under(side_, path).c_str(), to.c_str()) != 0)
        return file_error("move a written file to", to, errno);
    }
    for (auto folder = folders_.rbegin(); folder != folders_.rend(); ++folder) remove_folder(under(side_, *folder));
    return Done{};
  }

 private:
  std::string side_;
  std::string main_;
  std::vector<std::string> moves_;
  std::vector<std::string> folders_;
  std::vector<std::string> clashes_;
};

Result<> merge(const Store& store, const Copy& side, const std::string& host, Notes& notes) {
  const Copy main(store, Copy::kMain);
  const auto written = side.survey();
  if (!written) return written.error();
  Merge files(side.path(), main.path());
  for (const auto& [entry, former] : *written) files.add(entry.path, former.has_value());
  if (!files.clashes().empty()) {
    notes.warnings.push_back(format("what a job has written in {} on {} stays there, since {} has its own {}",
                                    quote(side.path()), host, quote(main.path()), list_paths(files.clashes())));
    auto cleared = side.clear();
    if (cleared) side.forget();
    return cleared;
  }
  SetAside aside(store);
  auto moved = files.carry_out(aside);
  notes.tell_of(aside, format("a job has written newer versions of some files on {}, and the older ones", host));
  if (auto cleared = moved ? side.clear() : moved; !cleared) return cleared;
  side.remove_if_empty();
  if (files.is_empty()) return Done{};
  notes.remarks.push_back(format("what a job had written in {} is now in {}", quote(side.path()), quote(main.path())));
  // Checkpoints and a requeued job's history hold paths into it.
  std::ignore = symlink(name_of(main.path()).c_str(), side.path().c_str());
  return Done{};
}

// The launches of a sweep differ in their own logs, and are to share a copy all the same.
class CodeName {
 public:
  void add(const Entry& entry) {
    if (!entry.is_folder() && !is_log(entry))
      text_ += format("{}/{}{}/{}\n", entry.path, static_cast<int>(entry.kind), entry.content.digest, entry.target);
  }
  std::string get() const { return digest_of(text_).substr(0, kNameDigits); }

 private:
  std::string text_;
};

}  // namespace

void Notes::tell_of(const SetAside& aside, const std::string& reason) {
  if (!aside.paths().empty())
    warnings.push_back(format("{} are now in {}: {}", reason, quote(aside.folder()), list_paths(aside.paths())));
}

std::vector<Copy> list_side_copies(const Store& store) {
  constexpr std::string_view kEnding = ".index";
  std::vector<Copy> copies;
  for (const auto& name : list_directory(store.path(""))) {
    if (name.ends_with(kEnding) && name.size() == kNameDigits + kEnding.size())
      copies.emplace_back(store, name.substr(0, kNameDigits));
  }
  return copies;
}

Result<> gather(const Store& store, const std::string& host, Notes& notes) {
  for (const Copy& side : list_side_copies(store)) {
    if (auto merged = side.is_in_use() ? Done{} : merge(store, side, host, notes); !merged) return merged;
  }
  return Done{};
}

// Nodes that share a home all get the copy that the first of them has chosen, since it stays in use.
Result<Copy> choose_copy(const Store& store, const Blob& manifest) {
  const Copy main(store, Copy::kMain);
  const bool is_in_use = main.is_in_use();
  const std::string prefix = name_of(main.path()) + ".";
  const bool has_side = std::ranges::any_of(list_directory(parent_of(main.path())), [&](const std::string& name) {
    return name.starts_with(prefix) && name.size() == prefix.size() + kNameDigits;
  });
  if (!has_side && (!is_in_use || main.snapshot() == manifest.digest)) return main;
  const auto entries = store.read_entries(manifest);
  if (!entries) return entries.error();
  CodeName wanted;
  for (const auto& [path, entry] : *entries) wanted.add(entry);
  const Copy side(store, wanted.get());
  if (is_folder(side.path())) return side;
  if (!is_in_use) return main;
  CodeName running;
  for (const auto& [entry, stamp] : store.read_index(Copy::kMain).files) running.add(entry);
  return running.get() == wanted.get() ? main : side;
}

Result<> link_written(const Copy& main, const Copy& side, Entries& entries) {
  unlink(side.path().c_str());  // The link that a merge has left.
  const auto written = main.survey();
  if (!written) return written.error();
  for (const auto& [found, former] : *written) {
    const auto own = entries.find(found.path);
    const auto folder = entries.find(parent_of(found.path));
    const bool has_place =
        found.path.find('/') == std::string::npos || (folder != entries.end() && folder->second.is_folder());
    const bool is_free = own == entries.end() || (former && former->is_same_as(own->second) &&
                                                  own->second.kind == Kind::kFile && !is_code(*former));
    if (has_place && is_free && !is_present(under(side.path(), found.path)))
      entries[found.path] = {found.path, Kind::kLink, {}, under(main.path(), found.path)};
  }
  return Done{};
}

}  // namespace dlrun::snapshot
