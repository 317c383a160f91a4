#pragma once

// The faults of one host's mount. They are read anew for each operation from the file CONTROL/HOST, one a line:
//
//   fail OPERATION PATH ERRNO   The operation fails.
//   stall OPERATION PATH -      It waits until the line is gone or the caller gets a signal, as on NFS.
//   hang OPERATION PATH -       It waits until the line is gone. Not even SIGKILL ends that.
//   stale * PATH COPY           What this host has not changed itself looks as it does in the folder COPY.
//   cached * PATH COPY          The same, but opening a folder brings its entries up to date, as on NFS.
//
// OPERATION and PATH are patterns in which * also matches a slash. A path begins with a slash, at the mount point.
// All hosts append to CONTROL/log: "HOST OPERATION PATH RESULT", where RESULT is 0, an errno or "waits".

#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <utility>

class Faults {
 public:
  Faults(std::string backing, const std::string& control, std::string host);

  // Does `work`, a system call, unless a fault prevents it. Returns its result or a negative errno.
  int attempt(const char* operation, const char* path, const std::function<long()>& work) const;

  // Where to find `path` as this host sees it.
  std::string seen(const std::string& path);

  // Where `path` really is. From now on this host sees that.
  std::string own(const std::string& path);

  void note_opened_folder(const std::string& path);
  std::string real(const std::string& path) const { return backing_ + path; }
  std::string old_copy() const { return find("stale cached", "", nullptr).argument; }

 private:
  struct Rule {
    std::string action;  // Empty if there is none.
    std::string argument;
  };

  Rule find(const std::string& actions, const char* operation, const char* path) const;
  void log(const char* operation, const char* path, const std::string& result) const;

  std::string backing_;
  std::string rules_;
  std::string host_;
  int log_;

  // Each entry is a copy and a path, so that a new copy starts afresh.
  std::mutex mutex_;
  std::set<std::pair<std::string, std::string>> owned_;
  std::set<std::pair<std::string, std::string>> opened_;
};
