// One Python that has imported the modules of --preload, and forks. Its other half is env/preload.
//
// It is started with a rank's real command line, and a sitecustomize that keeps it from reaching the program. That
// calls the agent, and the two exchange frames of base/bytes.hpp:
//
//   agent:   MODULES EVENTS FORBIDDEN VARIABLES ARGUMENTS CPUS                                COUNT
//   parent:                 "importing" MODULE, "read" TRAIT READER, "wrote" PATH, "unfit" WHY, "ready"
//
// With --preload auto, MODULES and EVENTS are the two halves of an ImportRecord. Otherwise there are no EVENTS.
// For each COUNT it makes so many forks, each of which calls the agent itself.

#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include "base/bytes.hpp"
#include "features/preload/import_record.hpp"
#include "features/preload/traits.hpp"
#include "machine/python_command.hpp"
#include "os/buffered_socket.hpp"

namespace dlrun {

// What each rank is told of the imports.
struct Imports {
  std::array<std::string, 2> output;                   // To stdout and to stderr.
  std::map<std::string, std::set<std::string>> reads;  // By top-level package.
};

// A fork of the fork server that the agent has adopted, and that waits to be told which rank it is. Dropping this ends
// it.
struct ForkedWorker {
  pid_t pid = 0;
  Descriptor socket;
};

// Like spawn, it does not wait. `head` is that of PythonCommand.
Child make_rank(ForkedWorker worker, const RankStart& rank, std::size_t head, const Imports& imports, Streams streams);

// The rank's command, changed so that Python runs env/preload before the program. That will call `address`.
Command hooked(const PreloadSetup& setup, const RankStart& basis, const std::string& address);

// The same with an empty program. A Python that ignored the hook would run the program, so the first one gets this.
RankStart without_program(const PreloadSetup& setup, RankStart rank);

// Why a module cannot be preloaded.
struct Unfitness {
  std::string module;  // Empty if none can.
  std::string reason;  // Completes the sentence "its import ...".
};

class ForkServer {
 public:
  struct Task {
    RankStart basis;
    ImportRecord modules;
    std::set<std::string> forbidden;  // Traits.
  };

  // It will call `address`. `on_news` may destroy this object.
  ForkServer(const PreloadSetup& setup, Task task, const std::string& address, std::function<void()> on_news);
  ForkServer(const ForkServer&) = delete;
  ForkServer& operator=(const ForkServer&) = delete;
  ~ForkServer();

  pid_t pid() const { return pid_; }
  void on_called(Descriptor socket);
  void on_exit(int wait_status);
  void give_up(std::string reason);

  bool has_called() const { return socket_.has_value(); }
  bool is_ready() const { return is_ready_; }
  bool has_exited() const { return pid_ == 0; }
  const Imports& imports() const { return imports_; }
  const std::vector<std::string>& modules() const { return modules_; }

  // `personal` are the traits that differ among the ranks.
  std::optional<Unfitness> unfitness(std::set<std::string> personal) const;
  // Whether the imports have read something that is different for this rank.
  bool is_stale_for(const RankStart& rank) const;

  void ask_for_forks(std::size_t count);

 private:
  struct Read {
    std::string module;  // The one of --preload that was being imported.
    std::string reader;
  };

  void receive();
  void on_frame(const Fields& fields);
  void read_output(std::size_t stream);

  Task task_;
  std::size_t head_;
  pid_t pid_ = 0;
  std::function<void()> on_news_;
  std::optional<BufferedSocket> socket_;
  std::array<Watch, 2> streams_;
  Imports imports_;
  std::string module_;
  std::vector<std::string> modules_;   // Those that it has come to.
  std::map<std::string, Read> reads_;  // The first of each trait.
  std::optional<Unfitness> unfitness_;
  bool is_ready_ = false;
};

}  // namespace dlrun
