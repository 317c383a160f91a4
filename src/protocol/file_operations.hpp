#pragma once

// Work on the output directory that the coordinator asks of a node. The coordinator decides everything and touches no
// file; output/perform.hpp does the work.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/result.hpp"
#include "base/time.hpp"
#include "checkpoints/records.hpp"

namespace dlrun {

// Answers with `owner`, and with `found` if that is this node.
struct TakeLease {
  bool must_exist = false;  // Answer with `missing` rather than make the directory.
};

// See output/location.hpp. RecallProgress answers with `had_progress`.
struct NoteProgress {};
struct RecallProgress {};

struct ProveShared {
  Owner owner;
};

// One of the functions of output/checkpoints.hpp, on each name. kSync and kCheck answer with `files`, and kSync also
// with `open_files`. kMark leaves alone those that are still needed, and answers with them in `found`. These answer
// with `names`: kFindUse, those that a worker has open or mapped; kErase, those whose folders are held by open files.
struct OnCheckpoints {
  enum class Action : std::uint8_t { kCreate, kSync, kCheck, kMark, kUnmark, kWithdraw, kErase, kFindUse };
  Action action = Action::kCreate;
  std::vector<std::string> names;
  std::int64_t room = 0;          // For kCreate: with fewer bytes free, it first waits for erasures that are under way.
  std::vector<std::string> kept;  // For kMark: those that may have links into `names`.
};

// Answers with `files`.
struct HashFiles {
  std::string checkpoint;
  Files files;
};

struct WriteManifest {
  std::string checkpoint;
  Manifest manifest;
};

// Answers with those of `files` that exist. One that no longer has its size gets kAnySize.
struct Look {
  Files files;
  // Add the names at the top of the directory and what has changed for so long. All that has changed is in `names`.
  std::optional<Milliseconds> changed_within;
  bool afresh = false;  // Do not trust this node's cache.
};

// Answers with those of `files` that this node still cannot see after `limit`.
struct AwaitFiles {
  std::string folder;  // Relative to the output directory; may be empty.
  Files files;
  Milliseconds limit = 0;
  std::vector<std::string> changed;  // Names that may look right and yet be old. They are refreshed first.
};

// One of the functions of output/publication.hpp. kStage answers with `staged`, and kInstall with `files`.
struct OnPublication {
  enum class Action : std::uint8_t { kStage, kInstall, kDiscard, kRemove };
  Action action = Action::kStage;
  std::string name;
  std::string staged;
};

// Answers with `memo`, or forgets the memo of another key.
struct Recall {
  MemoKey key;
};

// Makes durable all that this node has written to the directory's file system.
struct FlushAll {};

struct Remember {
  MemoKey key;
  Payload result;
};

using FileTask = std::variant<TakeLease, ProveShared, OnCheckpoints, HashFiles, WriteManifest, Look, AwaitFiles,
                              OnPublication, Recall, FlushAll, Remember, NoteProgress, RecallProgress>;

struct FileOperation {
  std::int64_t round = 0;
  FileTask work;
};

struct FileOperationDone {
  std::int64_t round = 0;
  std::optional<Error> error;
  Files files;
  std::vector<Found> found;
  int owner = 0;
  std::string staged;
  std::optional<Payload> memo;
  std::vector<std::string> open_files;  // A worker still has them open for writing.
  bool declined = false;                // With an error: the node has shut down, and did not try.
  std::vector<std::string> names;
  bool missing = false;
  bool had_progress = false;
};

}  // namespace dlrun
