#pragma once

// --expand, and torchrun's macros. Any other text in braces stays as it is, so JSON and shell code pass through.

#include <string>
#include <string_view>
#include <vector>

#include "variables/ranks.hpp"

namespace dlrun {

// In a wrapper, or with --expand in the arguments.
bool uses_placeholder(const Program& program, std::string_view placeholder);

// What to tell the user about --expand: that it has nothing to fill in, or that a word looks like a placeholder and is
// none. Empty if all is well.
std::string remark_on_placeholders(const Program& program);

struct TemplateValue {
  std::string_view name;
  std::string text;
};

// Replaces $NAME and ${NAME}, as Python's string.Template does. A doubled $ is an escape only before one of these
// names, so that a shell's $$ and a password pass through.
std::string fill_template(std::string_view text, std::initializer_list<TemplateValue> values);

// The program's arguments for one worker.
std::vector<std::string> expand_arguments(const RankContext& context);

bool wraps(const Wrapper& wrapper, int rank);
bool is_wrapped(const Program& program, int rank);

// A wrapper's words for one worker. They need no --expand, and may also have {attempt}.
std::vector<std::string> expand_wrapper(const RankContext& context, std::vector<std::string> words);

}  // namespace dlrun
