// Where a path leads for this rank. It sees its own files laid over everyone's, so the guard walks paths itself.
#pragma once

#include <sys/stat.h>

#include "write_guard/path.hpp"

namespace dlrun::guard {

enum class Links : bool { kKeep, kFollow };  // For the last name of a path.

bool is_untouched_copy(const struct stat& status);
void replace_mark(char* text, const char* mark, const char* replacement);

class Place {
 public:
  Place(int directory, const char* path, Links links);
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;
  ~Place();

  // False for what the guard leaves to the kernel: /proc, /sys, devices, and paths that cannot be walked.
  bool is_known() const { return known_; }
  // Whether this rank's changes must stay in its private folder.
  bool is_diverted() const { return claimed_ || has_own(); }
  bool has_own() const { return own_type_ != 0; }
  // The S_IFMT bits of what the rank sees there, or 0.
  mode_t type();
  bool is_file_or_free();
  // From now on it is the shared file, whatever the patterns say.
  void leave_in_place();

  // Absolute and free of links: the path as every rank knows it.
  Path& shared() { return buffers_->shared; }
  // Its counterpart in the private folder. Only a rank that diverts has one. Empty if it would be too long.
  Path& own() { return buffers_->own; }
  Path& spare() { return buffers_->spare; }

  // What to give the kernel, with the caller's own directory, to reach the shared file or the one to be read.
  const char* undiverted() { return known_ && detoured_ ? shared().c_str() : given_; }
  const char* for_reading() { return has_own() ? own().c_str() : undiverted(); }

 private:
  struct Buffers {
    Path shared, own, rest, spare;
  };

  bool start_at(int directory);
  bool walk(Links links);
  void leave_private_folder();
  bool name_own();
  void look_for_own();
  bool is_claimed() const;

  const char* given_;
  Buffers* buffers_ = nullptr;
  int slot_ = -1;
  mode_t own_type_ = 0;
  bool known_ = false;
  bool claimed_ = false;
  bool through_claimed_link_ = false;
  bool detoured_ = false;  // The kernel, given the caller's path, would not reach shared().
};

}  // namespace dlrun::guard
