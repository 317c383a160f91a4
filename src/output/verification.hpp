#pragma once

// Compares a checkpoint's folder, wherever it lies and whatever its name, with its manifest.

#include <string>
#include <vector>

#include "checkpoints/records.hpp"
#include "output/formats.hpp"

namespace dlrun {

// `failure` is the errno value if the file could not be read, else 0.
ManifestReading read_manifest(const std::string& folder, int& failure);

enum class Depth { kSizes, kHashes };

// A phrase on each of `files` that is missing or wrong.
std::vector<std::string> find_damage(const std::string& folder, const Files& files, Depth depth);

// The first of them, and how many more there are.
std::string summarise_damage(const std::vector<std::string>& damage);

}  // namespace dlrun
