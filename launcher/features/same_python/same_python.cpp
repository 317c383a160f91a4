// Asks the workers' interpreter what it is, so that the head can compare the nodes before any rank starts.

#include "base/format.hpp"
#include "machine/python_query.hpp"
#include "os/background.hpp"
#include "workers/feature.hpp"

namespace dlrun {
namespace {

class SamePython : public Feature {
 public:
  explicit SamePython(NodeContext& context) : context_(context) {}

  void prepare(const Hold& hold) override {
    hold_ = hold;
    background_.run([job = context_.job, command = context_.command] { return make_python_query(job, command); },
                    [this](const std::optional<PythonQuery>& query) { query ? ask(*query) : hold_.reset(); });
  }

  void on_ready(Ready& ready) override { ready.python = std::move(python_); }

  void on_stop() override {
    background_.cancel();
    run_.reset();
  }

 private:
  void ask(const PythonQuery& query) {
    const Milliseconds limit = context_.timeouts.start / 3;
    run_.emplace(query, context_.host, limit, [this, limit](Result<PythonInstallation> python) {
      if (!python) return context_.report(Refused{python.error()});
      if (python->version.empty()) {
        context_.report(Remark{format("Python did not answer within {}, so it was not compared with the other nodes'",
                                      describe_duration(limit))});
      }
      python_ = std::move(*python);
      hold_.reset();
    });
  }

  NodeContext& context_;
  Hold hold_;
  BackgroundTasks background_;
  std::optional<PythonQueryRun> run_;
  PythonInstallation python_;
};

}  // namespace

std::unique_ptr<Feature> make_same_python(NodeContext& context) {
  return context.compares_python ? std::make_unique<SamePython>(context) : nullptr;
}

}  // namespace dlrun
