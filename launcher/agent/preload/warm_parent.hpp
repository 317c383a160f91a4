// One Python that has imported the modules of --preload, and forks. Its other half is env/preload.
//
// It is started with a rank's real command line, and a sitecustomize that keeps it from reaching the program. That
// calls the agent, and the two exchange frames of base/fields.hpp:
//
//   agent:   MODULES FORBIDDEN VARIABLES ARGUMENTS CPUS                                       COUNT
//   parent:                 "importing" MODULE, "read" TRAIT READER, "wrote" PATH, "unfit" WHY, "ready"
//
// For each COUNT it makes so many blanks, each of which calls the agent itself.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "agent/preload/blank.hpp"
#include "agent/preload/python_command.hpp"
#include "base/bytes.hpp"
#include "os/buffered_socket.hpp"

namespace dlrun {

struct PreloadSetup {
  PythonCommand python;
  std::string library;  // These three as LD_PRELOAD and PYTHONPATH can name them.
  std::string folder;
  std::string guard_library;
};

// Why a module cannot be preloaded.
struct Unfitness {
  std::string module;  // Empty if none can.
  std::string reason;  // Completes the sentence "its import ...".
};

class WarmParent {
 public:
  struct Task {
    RankStart basis;
    std::vector<std::string> modules;
    std::set<std::string> forbidden;  // Traits.
  };

  // It will call `address`. `on_news` may destroy this object.
  WarmParent(const PreloadSetup& setup, Task task, const std::string& address, std::function<void()> on_news);
  WarmParent(const WarmParent&) = delete;
  WarmParent& operator=(const WarmParent&) = delete;
  ~WarmParent();

  pid_t pid() const { return pid_; }
  void on_called(Descriptor socket);
  void on_exit(int wait_status);
  void give_up(std::string reason);

  bool has_called() const { return socket_.has_value(); }
  bool is_ready() const { return is_ready_; }
  bool has_exited() const { return pid_ == 0; }
  const Imports& imports() const { return imports_; }

  // `personal` are the traits that differ among the ranks.
  std::optional<Unfitness> unfitness(std::set<std::string> personal) const;
  // Whether the imports have read something that is different for this rank.
  bool is_stale_for(const RankStart& rank) const;

  void ask_for_blanks(std::size_t count);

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
  std::map<std::string, Read> reads_;  // The first of each trait.
  std::optional<Unfitness> unfitness_;
  bool is_ready_ = false;
};

}  // namespace dlrun
