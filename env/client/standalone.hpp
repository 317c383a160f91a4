#pragma once

// A program that dlrun did not start is a job of one rank. It runs the job's own Coordinator in its process, and each
// calling thread does the file operations that its request causes. So a commit has the same rules with and without
// dlrun, and the library needs no event loop.

#include <memory>

#include "client/connection.hpp"

namespace dlrun::client {

std::unique_ptr<Connection> connect_standalone(const Identity& identity);

}  // namespace dlrun::client
