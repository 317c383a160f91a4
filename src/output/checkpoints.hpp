#pragma once

// The steps of a checkpoint's life in one output directory, `root`. They block, are safe with threads, and never
// rename.
//
//   save:    create (mark, then folder), the ranks write, sync, [hash], write_manifest, unmark
//   remove:  mark, withdraw (the manifest goes), erase (the files, then the mark)
//
// A readable manifest is the commit. The mark tells what a crash left behind from a checkpoint that was damaged later.
// Each step but unmark and erase is durable when it returns.

#include <string>
#include <vector>

#include "base/result.hpp"
#include "checkpoints/records.hpp"
#include "output/formats.hpp"

namespace dlrun {

// Reads each manifest once and looks at no other file. A directory without checkpoints gives an empty list.
// It is sorted by name. A manifest that is too new, or that a fault keeps from being read, is never reported as marked.
Result<std::vector<Found>> survey_checkpoints(const std::string& root);

// How many of them, from the first, fit in a message between nodes.
std::size_t count_listable(const Files& files);

Result<> create_checkpoint(const std::string& root, const std::string& name);

// Flushes every regular file and folder in it that this machine sees, several at a time. Returns the files with their
// sizes, sorted by path.
Result<Files> sync_checkpoint(const std::string& root, const std::string& name);

// Fills in the hashes, several files at a time. A file that no longer has its size is an error.
Result<Files> hash_files(const std::string& root, const std::string& name, Files files);

// If it fails, no manifest of its own is left. One that is there already is an error.
Result<> write_manifest(const std::string& root, const std::string& name, const Manifest& manifest);

// Reads the manifest and checks that each file has its size. An error says what is wrong, without naming the
// checkpoint.
Result<Manifest> check_checkpoint(const std::string& root, const std::string& name);

// All four may be repeated, and accept a checkpoint that is gone. Marking needs no free data block. Unmarking first
// flushes the manifest, which a killed job may not have done.
Result<> mark_checkpoint(const std::string& root, const std::string& name);
Result<> unmark_checkpoint(const std::string& root, const std::string& name);
Result<> withdraw_checkpoint(const std::string& root, const std::string& name);

// Withdraws it first. NFS keeps a removed file that is still open under another name: the folder and its mark then
// stay, for a later call, and that is no error.
Result<> erase_checkpoint(const std::string& root, const std::string& name);

// Compares a checkpoint's folder, wherever it lies and whatever its name, with its manifest.

// `failure` is the errno value if the file could not be read, else 0.
ManifestReading read_manifest(const std::string& folder, int& failure);

enum class Depth { kSizes, kHashes };

// A phrase on each of `files` that is missing or wrong.
std::vector<std::string> find_damage(const std::string& folder, const Files& files, Depth depth);

// The first of them, and how many more there are.
std::string summarise_damage(const std::vector<std::string>& damage);

}  // namespace dlrun
