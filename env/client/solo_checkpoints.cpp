#include "client/solo_checkpoints.hpp"

#include <algorithm>
#include <ctime>

#include "checkpoints/names.hpp"
#include "checkpoints/retention.hpp"
#include "checkpoints/soundness.hpp"
#include "client/process.hpp"
#include "output/checkpoints.hpp"
#include "output/digest.hpp"
#include "output/offline.hpp"
#include "output/ownership.hpp"

namespace dlrun::client {
namespace {

std::vector<Committed> committed_among(const std::vector<Found>& survey, const std::string& root, std::int64_t step) {
  std::vector<Committed> committed;
  for (const auto& found : survey) {
    // To be behind a damaged checkpoint is no sign of another run: it was skipped.
    if (!found.summary || (found.summary->step > step && !check_checkpoint(root, found.name))) continue;
    committed.push_back({found.name, *found.summary});
  }
  return committed;
}

bool newest_has_files(const std::vector<Committed>& committed) {
  if (committed.empty()) return false;
  const Totals& totals = std::ranges::max_element(committed, is_older)->summary.totals;
  return totals.files_with_data + totals.empty_files > 0;
}

}  // namespace

class SoloCheckpoints::Save final : public Work {
 public:
  Save(SoloCheckpoints& owner, std::int64_t step, std::int64_t sequence)
      : owner_(owner), summary_{.step = step, .sequence = sequence, .job = owner.identity_.job_id} {}
  ~Save() override { owner_.leave(); }

  Outcome<> create() {
    name_ = checkpoint_name(summary_.step, random_token());
    path = checkpoint_path(root(), name_);
    return as_io_outcome(create_checkpoint(root(), name_));
  }

  Outcome<> commit(const Commit& commit) override {
    const auto sealed = seal(commit.metrics);
    if (!sealed) erase();
    // The manifest is the commit; a mark that stays beside it does no harm.
    if (sealed) static_cast<void>(unmark_checkpoint(root(), name_));
    return as_io_outcome(sealed);
  }

  void abort(const std::string&, int) override { erase(); }

 private:
  const std::string& root() const { return *owner_.identity_.output_dir; }

  Result<> seal(const std::vector<Metric>& metrics) {
    auto files = sync_checkpoint(root(), name_);
    if (!files) return files.error();
    const auto survey = survey_checkpoints(root());
    if (!survey) return survey.error();
    const auto earlier = committed_among(*survey, root(), summary_.step);
    if (files->empty() && newest_has_files(earlier)) return empty_checkpoint_error();
    if (auto held = owner_.claim_->confirm(); !held) return held;
    summary_.time = std::time(nullptr);
    summary_.metrics = metrics;
    summary_.totals = totals_of(*files);
    const Judged judged = assess_save({name_, summary_}, earlier);
    summary_.assessment = judged.assessment;
    if (auto written = write_manifest(root(), name_, {summary_, std::move(*files)}); !written) return written;
    for (const auto& warning : judged.warnings) warn(warning);
    return Done{};
  }

  // What cannot be erased keeps its mark, and the next job clears it away.
  void erase() { static_cast<void>(erase_checkpoint(root(), name_)); }

  SoloCheckpoints& owner_;
  Summary summary_;
  std::string name_;
};

Outcome<std::unique_ptr<Work>> SoloCheckpoints::begin(std::int64_t step) {
  const auto sequence = enter();
  if (!sequence) return sequence.error();
  auto save = std::make_unique<Save>(*this, step, *sequence);
  if (const auto created = save->create(); !created) return created.error();
  return std::unique_ptr<Work>(std::move(save));
}

Outcome<std::int64_t> SoloCheckpoints::enter() {
  const std::lock_guard lock(mutex_);
  if (open_ == 0) {
    const std::string& root = *identity_.output_dir;
    auto claim = Lease::take(root, {.job = identity_.job_id, .host = identity_.host}, warn);
    if (!claim) return as_failure(DLRUN_ERROR_IO, claim.error());
    // Others may have saved while the claim was free.
    const auto found = survey_as_owner(root);
    if (!found) return as_failure(DLRUN_ERROR_IO, found.error());
    for (const auto& checkpoint : *found) {
      if (checkpoint.too_new) {
        return as_failure(DLRUN_ERROR_IO, too_new_error(checkpoint_path(root, checkpoint.name), checkpoint.problem));
      }
    }
    last_sequence_ = std::max(last_sequence_, last_sequence_of(*found));
    claim_ = std::move(*claim);
  }
  ++open_;
  return ++last_sequence_;
}

void SoloCheckpoints::leave() {
  const std::lock_guard lock(mutex_);
  if (--open_ == 0) claim_.reset();
}

}  // namespace dlrun::client
