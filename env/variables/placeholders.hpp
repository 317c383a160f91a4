#pragma once

// --expand, and torchrun's macros. Any other text in braces stays as it is, so JSON and shell code pass through.

#include <string>
#include <string_view>
#include <vector>

#include "variables/ranks.hpp"

namespace dlrun {

// False without --expand.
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

}  // namespace dlrun
