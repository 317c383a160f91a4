#include "features/devices/gpu_claims.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "devices/masks.hpp"
#include "net/secret.hpp"
#include "os/sockets.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kPause = 100;

// It is followed by KEY/GRANT/JOB/NONCE.
std::string prefix_of(const GpuOptions& options) {
  return format("dlrun-gpu/{}/{}/", geteuid(), short_digest(options.group));
}

// Where no driver tells the bus, Slurm's number serves. The mask has another if a device cgroup has renumbered the
// GPUs.
std::string key_of(const Gpu& gpu, const GpuClaims::Context& context) {
  if (gpu.id.starts_with("MIG-") || !gpu.bus.empty())
    return short_digest(gpu.id.starts_with("MIG-") ? gpu.id : gpu.bus);
  const auto numbers = parse_gpu_mask(context.step_gpus);
  const auto is_slurms = [&](const Gpu& one) { return std::ranges::count(numbers, one.id) > 0; };
  const auto position = parse_in_range(gpu.id, 0, static_cast<int>(numbers.size()) - 1);
  return short_digest(context.options.grant + " " +
                      (position && !std::ranges::all_of(context.gpus, is_slurms) ? numbers[*position] : gpu.id));
}

}  // namespace

void GpuClaims::reserve(Reserve order, Context context) {
  retry_.stop();
  order_ = std::move(order);
  context_ = std::move(context);
  if (order_.count <= 0) return held_.clear();
  if (context_.options.sharing == Sharing::kOverlaps) return report_(Reserved{});
  try_to_claim();
}

std::vector<GpuClaims::Candidate> GpuClaims::survey() const {
  const GpuOptions& options = context_.options;
  std::vector<Candidate> candidates;
  for (const Gpu& gpu : context_.gpus) {
    if (std::ranges::count(order_.offered, gpu.id) > 0) candidates.push_back({gpu.id, key_of(gpu, context_)});
  }
  const std::string prefix = prefix_of(options);
  for (const auto& address : list_abstract_addresses(prefix)) {
    const auto fields = split(std::string_view(address).substr(prefix.size()), '/');
    const auto candidate = std::ranges::find(candidates, fields[0], &Candidate::key);
    if (fields.size() != 4 || candidate == candidates.end() || !call_own_user(address)) continue;
    ++candidate->claims;
    if (fields[2] == context_.job_id) continue;
    candidate->users.push_back(printable(fields[2]));
    candidate->is_blocked |= options.sharing == Sharing::kWaits && fields[1] == short_digest(options.grant);
  }
  return candidates;
}

void GpuClaims::try_to_claim() {
  const Descriptor lock = lock_abstract_address(prefix_of(context_.options) + "lock");
  held_.clear();
  const std::vector<Candidate> candidates = survey();
  std::vector<Candidate> chosen = candidates;
  std::ranges::stable_sort(chosen, {}, [](const Candidate& gpu) { return std::pair(gpu.is_blocked, gpu.claims); });
  chosen.resize(std::min<std::size_t>(chosen.size(), order_.count));

  if (std::ranges::any_of(chosen, &Candidate::is_blocked)) {
    if (!order_.may_wait) return report_(Reserved{.is_taken = false});
    if (std::string users = describe_users(candidates); users != std::exchange(awaited_, users)) {
      report_(Warning{format(
          "waiting for {} on {}, where {}\nhint: dlrun-ctl list shows your runs; --overlap would share their GPUs",
          count_of(order_.count, "GPU"), context_.host, awaited_)});
    }
    return retry_.start(kPause);
  }
  claim(chosen);
  if (const std::string users = describe_users(chosen); !users.empty())
    report_(Remark{format("too few GPUs are free, so this run shares some: {}", users)});

  Reserved answer;
  const bool has_neighbours = std::ranges::any_of(candidates, [](const Candidate& gpu) { return gpu.claims > 0; });
  for (const Candidate& gpu : candidates) {
    if (has_neighbours && std::ranges::count(chosen, gpu.id, &Candidate::id) > 0) answer.ids.push_back(gpu.id);
  }
  report_(std::move(answer));
}

void GpuClaims::claim(const std::vector<Candidate>& chosen) {
  for (const Candidate& gpu : chosen) {
    Watch& watch = held_.emplace_back();
    const std::string address = format("{}{}/{}/{}/{:x}", prefix_of(context_.options), gpu.key,
                                       short_digest(context_.options.grant), context_.job_id, random_id() >> 15U);
    watch = Watch(listen_on_abstract_address(address), [&watch] { accept_own_user(watch.descriptor()); });
    watch.want({.read = true});
  }
}

// "your run 3f2a holds GPUs 0, 1"; empty if no other job holds any.
std::string GpuClaims::describe_users(const std::vector<Candidate>& candidates) {
  std::set<std::string> jobs;
  std::vector<std::string> ids;
  for (const Candidate& gpu : candidates) {
    jobs.insert(gpu.users.begin(), gpu.users.end());
    if (!gpu.users.empty()) ids.push_back(printable(gpu.id));
  }
  if (jobs.empty()) return {};
  return format("your run{} {} hold{} GPU{} {}", jobs.size() > 1 ? "s" : "", join_briefly({jobs.begin(), jobs.end()}),
                jobs.size() > 1 ? "" : "s", ids.size() > 1 ? "s" : "", join_briefly(ids));
}

}  // namespace dlrun
