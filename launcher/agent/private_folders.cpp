#include "agent/private_folders.hpp"

#include <sys/stat.h>

#include <cerrno>
#include <cstring>
#include <tuple>

#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "write_guard/contract.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostListed = 4096;

std::string logical_path(std::string path) {
  for (auto at = path.find(guard::kHiddenEventMark); at != std::string::npos;
       at = path.find(guard::kHiddenEventMark, at))
    path.replace(at, std::strlen(guard::kHiddenEventMark), guard::kEventMark);
  return path;
}

class Surveyor {
 public:
  Surveyor(const GuardSetup& setup, Milliseconds deadline) : setup_(setup), deadline_(deadline) {}

  void visit_rank(int rank) {
    const std::string root = setup_.private_folder(rank);
    const std::int64_t files_before = survey_.files;
    for (std::vector<std::string> folders{""}; !folders.empty() && has_time();) {
      const std::string folder = std::move(folders.back());
      folders.pop_back();
      for (const auto& name : list_directory(root + folder)) {
        if (!has_time()) break;
        std::string path = folder;
        path.append("/").append(name);
        struct stat status {};
        if (lstat((root + path).c_str(), &status) != 0) {
          survey_.is_complete &= errno == ENOENT;
        } else if (S_ISDIR(status.st_mode)) {
          folders.push_back(std::move(path));
        } else if (status.st_mtime != guard::kUntouchedTime) {
          add({logical_path(std::move(path)), rank, status.st_size});
        }
      }
    }
    if (survey_.files > files_before) survey_.ranks.push_back(rank);
  }

  FolderSurvey finish() {
    for (auto& file : doubles_) {
      if (survey_.listed.size() < kMostListed) survey_.listed.push_back(std::move(file));
    }
    return std::move(survey_);
  }

 private:
  bool has_time() {
    const bool has = monotonic_now() < deadline_;
    survey_.is_complete &= has;
    return has;
  }

  // A shard of an earlier run does not make up for the diverted one: that checkpoint is a mix of the two. Where a
  // file server's clock is behind, the launcher still knows what the writer has changed.
  bool has_fresh_twin(const PrivateFile& file) const {
    struct stat twin {};
    return lstat(file.path.c_str(), &twin) == 0 && std::tie(twin.st_ctim.tv_sec, twin.st_ctim.tv_nsec) >=
                                                       std::tie(setup_.started.tv_sec, setup_.started.tv_nsec);
  }

  void add(PrivateFile file) {
    ++survey_.files;
    survey_.bytes += file.bytes;
    file.stands_alone = !setup_.is_of_no_interest(file.path) && !has_fresh_twin(file);
    auto& list = file.stands_alone ? survey_.listed : doubles_;
    if (list.size() < kMostListed) return list.push_back(std::move(file));
    survey_.is_complete &= !file.stands_alone;
  }

  const GuardSetup& setup_;
  Milliseconds deadline_;
  FolderSurvey survey_;
  std::vector<PrivateFile> doubles_;
};

}  // namespace

FolderSurvey survey_private_folders(const GuardSetup& setup, const std::vector<int>& ranks, Milliseconds deadline) {
  Surveyor surveyor(setup, deadline);
  for (const int rank : ranks) surveyor.visit_rank(rank);
  return surveyor.finish();
}

}  // namespace dlrun
