// A Bloom filter of the names in the node's private folders. It lets a read of any other name go straight to the
// kernel. A wrong "yes" costs time and nothing else.
#pragma once

#include <string_view>

namespace dlrun::guard::filter {

void add_name(std::string_view name);
// For a symbolic link, which changes the meaning of every path that passes through it.
void add_link(std::string_view name);
// For the private path of a temporary folder that is not diverted. See folders.hpp.
void add_temporary(std::string_view path);

// True until a rank of this node has been diverted, and always for the writer.
bool is_empty();
bool may_have_name(std::string_view name);
bool may_concern(std::string_view path);
// False if the filter cannot be reached.
bool may_be_temporary(std::string_view path);

}  // namespace dlrun::guard::filter
