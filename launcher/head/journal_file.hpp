#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace dlrun {

// One copy of a journal on disk, written by a thread of its own. What cannot be written is tried again with the next
// line, and nobody is told.
class JournalFile {
 public:
  // `on_made` runs on the thread, once the record's folder is there.
  JournalFile(const std::string& folder, std::string text, std::function<void()> on_made);
  // Nothing is written afterwards, but for a write that is under way.
  ~JournalFile();
  JournalFile(const JournalFile&) = delete;
  JournalFile& operator=(const JournalFile&) = delete;

  void append(std::string_view lines);
  void replace(std::string text);
  bool exists() const;

  // Waits for what has been given to it, but never until more than a moment after the disk began to keep it waiting.
  void flush() const;

 private:
  struct State;
  class Writer;

  std::shared_ptr<State> state_;
};

}  // namespace dlrun
