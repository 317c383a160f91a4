#include "agent/witness.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace dlrun {

bool make_witness_folder(const std::string& folder) {
  return mkdir(folder.c_str(), S_IRWXU) == 0 &&
         make_witness_file(folder + "/trial", Witness::kFoundHeads) == Witness::kMade;
}

// A symbolic link comes into being with its content, in one step, also over NFS.
Witness make_witness_file(const std::string& file, Witness own_mark) {
  if (symlink(own_mark == Witness::kFoundHeads ? "head" : "voter", file.c_str()) == 0) return Witness::kMade;
  std::array<char, 8> content{};
  if (errno != EEXIST || readlink(file.c_str(), content.data(), content.size()) <= 0) return Witness::kFailed;
  return content[0] == 'h' ? Witness::kFoundHeads : Witness::kFoundVoters;
}

}  // namespace dlrun
