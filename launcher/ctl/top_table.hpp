// What `dlrun-ctl top` shows of the text of `status --json`.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "ctl/screen.hpp"

namespace dlrun::ctl {

// All of its text is printable.
class TopTable {
 public:
  explicit TopTable(const std::string& status);

  // Whether it has figures that need a recent look before this one.
  bool has_rates() const { return has_rates_; }
  int rank_count() const { return static_cast<int>(ranks_.size()); }

  std::string as_text() const;

  // For how many ranks a screen has room.
  int page_size(int height) const;
  // It leaves out the columns, and then the lines above and below the table, for which there is no room.
  std::vector<ScreenLine> as_screen(int width, int height, int first_rank) const;

  // Shown on the screen in place of the job's state, since the figures are then old.
  void set_problem(const std::string& problem);

 private:
  std::size_t heading_size(int height) const;

  std::vector<ScreenLine> heading_;
  std::vector<Fields> ranks_;
  std::string problem_;
  bool has_rates_ = false;
};

}  // namespace dlrun::ctl
