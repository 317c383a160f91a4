#pragma once

// The bytes of dlrun's files in an output directory. docs/output-format.md is their specification.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoints/records.hpp"

namespace dlrun {

struct LeaseRecord {
  Owner owner;
  std::string boot;   // Empty if the owner has no file lock, so that a free lock proves nothing.
  std::string token;  // Tells apart leases that had the same number.
  std::int64_t beat = 0;
  std::int64_t device = 0;  // Of the owner's mount, since a lock may not reach another mount. 0 if it is not known.
};

// Of a checkpoints folder that lies outside its output directory.
struct OwnerNote {
  std::string directory;  // Free of links.
  std::uint64_t inode = 0;
  std::vector<std::string> adopted;  // The checkpoints that were there before it.
};

struct MemoHeader {
  std::string key;  // A digest.
  std::string format;
  std::int64_t size = 0;
  std::string hash;  // Of the data. It may be empty.
};

struct ManifestReading {
  std::optional<Manifest> manifest;
  bool too_new = false;
  std::string problem;  // Why there is no manifest.
};

// Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);
std::string json_metrics(const std::vector<Metric>& metrics);

std::string encode_manifest(const Manifest& manifest);
ManifestReading decode_manifest(std::string_view text);

// These two are padded to a disk sector, so that they can be overwritten in place.
std::string encode_lease(const LeaseRecord& lease);
std::string encode_slurm_run(const SlurmRun& run);
std::optional<LeaseRecord> decode_lease(std::string_view text);
std::optional<SlurmRun> decode_slurm_run(std::string_view text);

std::string encode_owner_note(const OwnerNote& note);
std::optional<OwnerNote> decode_owner_note(std::string_view text);

std::string encode_memo_header(const MemoHeader& header);
std::optional<MemoHeader> decode_memo_header(std::string_view text);

}  // namespace dlrun
