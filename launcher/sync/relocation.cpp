#include "sync/relocation.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"
#include "output/files.hpp"
#include "protocol/snapshot.hpp"
#include "sync/store.hpp"

namespace dlrun::snapshot {
namespace {

bool is_in_name(char letter) {
  const auto code = static_cast<unsigned char>(letter);
  return std::isalnum(code) != 0 || code >= 0x80 || std::string_view("._-+~@").find(letter) != std::string_view::npos;
}

// Whether `path` is at this place in the text, and is not only the beginning of another name.
bool has_at(std::string_view text, std::size_t place, std::string_view path) {
  text.remove_prefix(place);
  return text.starts_with(path) && (text.size() == path.size() || !is_in_name(text[path.size()]));
}

// Also as the start of a longer path, and within an option's value, a list or a shell command.
class Rewriter {
 public:
  Rewriter(const SyncOptions& sync, const std::string& copy) : sync_(sync), copy_(copy) {}

  void rewrite(std::string& text) {
    for (std::size_t place = text.find('/'); place != std::string::npos; place = text.find('/', place + 1)) {
      if (place > 0 && is_in_name(text[place - 1])) continue;
      for (const auto* directory : {&sync_.directory, &sync_.real_directory}) {
        if (!has_at(text, place, *directory) || stays(text, place, *directory)) continue;
        const std::string counterpart = under(copy_, sync_.within);
        text.replace(place, directory->size(), counterpart);
        place += counterpart.size() - 1;
        break;
      }
    }
  }

  std::set<std::string> stayed;

 private:
  bool stays(std::string_view text, std::size_t place, const std::string& directory) {
    if (has_at(text, place, parent_of(copy_))) return true;  // The directory may be the home.
    return std::ranges::any_of(sync_.left_out, [&](const std::string& path) {
      const std::string original = under(directory, path.substr(sync_.within.empty() ? 0 : sync_.within.size() + 1));
      if (!has_at(text, place, original) || is_present(under(copy_, path)) || !is_present(original)) return false;
      stayed.insert(original);
      return true;
    });
  }

  const SyncOptions& sync_;
  const std::string& copy_;
};

bool names(std::string_view line, const std::string& name) {
  for (std::size_t place = line.find(name); place != std::string_view::npos; place = line.find(name, place + 1)) {
    if ((place == 0 || !is_in_name(line[place - 1])) && has_at(line, place, name)) return true;
  }
  return false;
}

bool is_missed_in(std::string_view line, const std::string& path) {
  constexpr std::array kPhrases{"no such file", "not found", "not exist", "cannot be read", "no module"};
  const std::string lower = to_lower(line);
  if (std::ranges::none_of(kPhrases, [&](auto phrase) { return lower.find(phrase) != std::string::npos; }))
    return false;
  const std::string name = printable(name_of(path));
  if (lower.find("no module") == std::string::npos) return names(line, name);
  std::string modules(line);
  std::ranges::replace(modules, '.', ' ');
  const std::string stem = name.substr(0, name.find('.'));
  return (name == stem || name.ends_with(".py") || name.ends_with(".so")) && !stem.empty() && names(modules, stem);
}

}  // namespace

std::vector<std::string> relocate(JobSpec& job, const std::string& copy) {
  move_directories(job, copy);
  Rewriter rewriter(job.sync, copy);
  const auto rewrite_all = [&](std::vector<std::string>& words) {
    for (auto& word : words) rewriter.rewrite(word);
  };
  rewriter.rewrite(job.program.name);
  rewrite_all(job.program.arguments);
  for (Environment* variables : {&job.forwarded, &job.overrides}) {
    if (variables->contains("PYTHONPATH")) rewriter.rewrite(variables->at("PYTHONPATH"));
  }
  std::vector<std::string> stayed(rewriter.stayed.begin(), rewriter.stayed.end());

  rewriter.rewrite(job.program.python);
  std::string python_folder = job.user.python_folder;
  rewriter.rewrite(python_folder);
  if (is_present(python_folder)) job.user.python_folder = python_folder;  // An error is to name the user's own path.
  rewrite_all(job.setup);
  rewrite_all(job.guards.writer_only);
  for (Wrapper& wrapper : job.program.wrappers) rewrite_all(wrapper.words);
  for (Environment* variables : {&job.forwarded, &job.overrides}) {
    for (auto& [name, value] : *variables) {
      if (name != "PYTHONPATH" && name != "HOME" && name != "TMPDIR" && !name.starts_with("XDG_"))
        rewriter.rewrite(value);
    }
  }
  job.overrides["DLRUN_SYNC_TOP"] = copy;  // These two are for _dlrun_hooks/node_saves.py.
  job.overrides["DLRUN_SYNC_STORE"] = own_store(job).copy() + std::string(kStoreSuffix);
  if (is_present(job.sync.real_directory)) {  // For _dlrun_hooks/synced.py.
    job.overrides["DLRUN_SYNC_SOURCE"] = job.sync.real_directory;
    job.overrides["DLRUN_SYNC_COPY"] = under(copy, job.sync.within);
  }
  return stayed;
}

void explain_failure(const JobSpec& job, Error& error) {
  const SyncOptions& sync = job.sync;
  if (sync.directory.empty()) return;
  for (const std::string_view line : split(error.message, '\n')) {
    const auto is_missed = [&](const std::string& path) {
      return name_of(path) != name_of(job.container.image) && is_missed_in(line, path);
    };
    const auto dangles = [&](const std::string& link) {
      return is_missed(link) || (line.find("File exists") != std::string_view::npos && names(line, name_of(link)));
    };
    if (const auto path = std::ranges::find_if(sync.left_out, is_missed); path != sync.left_out.end()) {
      error.hint = format(
          "--sync has not sent {}, since git ignores it or it holds a job's output; git check-ignore -v shows the rule",
          quote(*path));
    } else if (const auto link = std::ranges::find_if(sync.links_out, dangles); link != sync.links_out.end()) {
      error.hint =
          format("--sync has sent the link {}, but not what it leads to; every node needs that at the same path",
                 quote(*link));
    } else if (line.find("Cannot call rmtree on a symbolic link") != std::string_view::npos) {
      error.hint =
          "while another job runs other code, --sync gives this one links to the folders written so far; wait "
          "for that job, or write to another folder";
    } else if (is_missed_in(line, "..")) {
      error.hint = "the job runs in a copy, which has nothing from outside the folder of --sync; use an absolute path";
    } else {
      continue;
    }
    return;
  }
}

}  // namespace dlrun::snapshot
