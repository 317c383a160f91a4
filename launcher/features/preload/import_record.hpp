// What a rank has imported, in order. env/hooks/_dlrun_hooks/imports.py makes it and env/preload reads it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "machine/python_command.hpp"

namespace dlrun {

struct ImportEvent {
  std::string module;  // Empty for a file of the script's own.
  std::string text;    // One line, for Python.

  bool operator==(const ImportEvent&) const = default;
};

using ImportRecord = std::vector<ImportEvent>;

std::string encode_record(const ImportRecord& record);
ImportRecord decode_record(std::string_view bytes);

// Their names, or where there are many, those of their packages.
std::string describe_modules(const std::vector<std::string>& modules);

// What --preload auto keeps of a program from one job to the next.
struct RememberedImports {
  std::string path;  // Empty for a user without a home.
  ImportRecord record;
  std::string first_unfit;  // The fork server stops before this module.

  // These two block.
  static RememberedImports load(const Command& command, const PythonCommand& python);
  // Does nothing if there is nothing new. `unfit` may be empty.
  void update(const ImportRecord& latest, const std::string& unfit) const;

  ImportRecord fit_part() const;
};

}  // namespace dlrun
