// A world of one does the agent's file work itself.

#include "base/format.hpp"
#include "base/text.hpp"
#include "client/backend.hpp"
#include "client/solo_checkpoints.hpp"
#include "client/solo_once.hpp"
#include "os/paths.hpp"
#include "output/publication.hpp"

namespace dlrun::client {
namespace {

class SoloPublication final : public Work {
 public:
  SoloPublication(const std::string& root, std::string name) : root_(root), name_(std::move(name)) {}

  Outcome<> commit(const Commit&) override { return as_io_outcome(install_publication(root_, name_, path)); }
  void abort(const std::string&, int) override { discard_publication(path); }

 private:
  const std::string& root_;
  std::string name_;
};

class SoloBackend final : public Backend {
 public:
  explicit SoloBackend(const Identity& identity)
      : root_(*identity.output_dir), onces_(identity), checkpoints_(identity) {}

  Outcome<> heartbeat() override { return Done{}; }
  Outcome<bool> stop_requested() override { return false; }
  Outcome<> barrier(const std::string&, Timeout) override { return Done{}; }

  Outcome<std::string> broadcast(const std::string&, int, std::string_view data, Timeout) override {
    return std::string(data);
  }

  Outcome<Fields> gather(const std::string&, int, std::string data, Timeout) override {
    return Fields{std::move(data)};
  }

  Outcome<> remove(const std::string& name) override { return as_io_outcome(remove_published(root_, name)); }

  Outcome<std::unique_ptr<Work>> publish(const std::string& name) override {
    if (const int problem = make_directories(root_)) {
      return Failure{DLRUN_ERROR_IO, format("cannot make {}: {}", quote(root_), error_text(problem))};
    }
    auto staged = stage_publication(root_, name);
    if (!staged) return as_failure(DLRUN_ERROR_IO, staged.error());
    std::unique_ptr<Work> work = std::make_unique<SoloPublication>(root_, name);
    work->path = std::move(*staged);
    return work;
  }

  Outcome<Turn> once(const OnceRequest& request) override { return onces_.begin(request); }
  Outcome<std::unique_ptr<Work>> checkpoint(std::int64_t step, Timeout) override { return checkpoints_.begin(step); }

 private:
  const std::string& root_;
  SoloOnces onces_;
  SoloCheckpoints checkpoints_;
};

}  // namespace

std::unique_ptr<Backend> make_solo_backend(const Identity& identity) { return std::make_unique<SoloBackend>(identity); }

}  // namespace dlrun::client
