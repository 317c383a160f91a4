#include "nccl/bootstrap.hpp"

#include <climits>
#include <functional>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "client/process.hpp"
#include "nccl/library.hpp"
#include "nccl/reports.hpp"
#include "os/paths.hpp"

namespace dlrun::nccl {

Result<Settings> read_settings(const Environment& environment) {
  Settings settings;
  if (const auto text = lookup(environment, "DLRUN_NCCL_TIMEOUT")) {
    settings.timeout = parse_duration(*text);
    if (*text != "none" && settings.timeout.value_or(0) == 0) {
      return Error{format("DLRUN_NCCL_TIMEOUT is {}", quote(*text)),
                   "give a time above 0, such as 90s or 20m, or none"};
    }
  }
  if (const auto text = lookup(environment, "DLRUN_NCCL_RANKS_PER_ROOT")) {
    const auto count = parse_in_range(*text, 1, INT_MAX);
    if (!count) return Error{format("DLRUN_NCCL_RANKS_PER_ROOT is {}", quote(*text)), "give a whole number above 0"};
    settings.ranks_per_root = *count;
  }
  // It fixes the id, so there can be only one.
  if (lookup(environment, "NCCL_COMM_ID")) settings.ranks_per_root = INT_MAX;
  return settings;
}

namespace {

using client::CallResult;
using client::Failure;

// The coordinator refuses a rank that is twice in one gather, but two calls could also be in different steps.
class NameInUse {
 public:
  explicit NameInUse(std::string name) : name_(std::move(name)) {
    const auto lock = client::lock_process();
    is_mine_ = names().insert(name_).second;
  }
  NameInUse(const NameInUse&) = delete;
  ~NameInUse() {
    const auto lock = client::lock_process();
    if (is_mine_) names().erase(name_);
  }

  bool is_mine() const { return is_mine_; }

 private:
  static std::set<std::string>& names() {
    static auto* const all = new std::set<std::string>;  // Never destroyed: a thread may be here during exit.
    return *all;
  }

  std::string name_;
  bool is_mine_ = false;
};

struct JoinResult {
  int roots = 1;
  std::string ids;  // Empty until the roots have made them.
};

class Rounds {
 public:
  using Judge = std::function<CallResult<JoinResult>(std::vector<Report>)>;

  Rounds(client::Job& job, std::string name, client::Timeout timeout)
      : job_(job), name_(std::move(name)), timeout_(timeout) {}

  // `judge` runs on rank 0.
  CallResult<JoinResult> hold(const Report& report, const Judge& judge) {
    const auto parts = job_.gather(name_, encode_report(report), timeout_);
    if (!parts) return explained(parts.error());
    const auto heard = job_.broadcast(name_, 0, parts->empty() ? "" : encode(judge(decode_reports(*parts))), timeout_);
    if (!heard) return explained(heard.error());
    return decode(*heard);
  }

 private:
  static Failure explained(Failure failure) {
    if (failure.status == DLRUN_ERROR_TIMEOUT) {
      failure.message +=
          "\nhint: every rank must make the call, with the same name; DLRUN_NCCL_TIMEOUT sets the default limit";
    }
    return failure;
  }

  static std::string encode(const CallResult<JoinResult>& verdict) {
    if (!verdict) return encode_fields({"error", client::status_name(verdict.error().status), verdict.error().message});
    return encode_fields({"ok", std::to_string(verdict->roots), verdict->ids});
  }

  CallResult<JoinResult> decode(std::string_view bytes) const {
    if (const auto fields = decode_fields(bytes); fields && fields->size() >= 3) {
      if (fields->front() == "error") return Failure{client::status_of_error_code((*fields)[1]), (*fields)[2]};
      if (const auto roots = parse_in_range((*fields)[1], 1, job_.identity().world_size)) {
        return JoinResult{*roots, (*fields)[2]};
      }
    }
    return Failure{DLRUN_ERROR_OTHER, format("rank 0's broadcast {} makes no sense", quote(name_))};
  }

  client::Job& job_;
  std::string name_;
  client::Timeout timeout_;
};

// CUDA may give a MIG instance the UUID of its whole GPU, so the mask's entry tells instances apart.
std::string mig_suffix(const Environment& environment, int device) {
  const std::string mask = lookup(environment, "CUDA_VISIBLE_DEVICES").value_or("");
  const auto entries = split(mask, ',');
  if (device >= std::ssize(entries) || !entries[device].starts_with("MIG-")) return "";
  return format(" ({})", entries[device]);
}

// Selects the device, fills in the report, and returns the device.
Result<int> prepare(const Library& library, const Environment& environment, int wanted_device, Report& report) {
  auto device = library.select_device(wanted_device);
  if (!device) return device;
  const auto uuid = library.device_uuid(*device);
  if (!uuid) return uuid.error();
  const auto version = library.version();
  if (!version) return version.error();
  report.version = *version;
  report.gpu = *uuid + mig_suffix(environment, *device);
  report.nccl_host = lookup(environment, "NCCL_HOSTID").value_or(own_host_name());
  report.may_share_gpu = lookup(environment, "NCCL_MULTI_RANK_GPU_ENABLE") == "1";
  report.has_scalable_init = library.has_scalable_init();
  return device;
}

void add_id(const Library& library, Report& report) {
  if (auto id = library.make_id()) {
    report.id = std::move(*id);
  } else {
    report.problem = id.error();
  }
}

CallResult<JoinResult> collect_ids(const std::vector<Report>& reports, int roots) {
  if (const auto checked = check_no_problem(reports); !checked) return checked.error();
  JoinResult verdict{roots};
  for (const auto& report : reports) verdict.ids += report.id;
  return verdict;
}

CallResult<JoinResult> admit(std::vector<Report> reports, const Library& library, int ranks_per_root) {
  if (const auto checked = check_no_problem(reports); !checked) return checked.error();
  if (const auto checked = check_compatible(reports); !checked) return checked.error();
  if (const int roots = count_roots(reports, ranks_per_root); roots > 1) return JoinResult{roots};
  add_id(library, reports.front());
  return collect_ids(reports, 1);
}

}  // namespace

CallResult<void*> bootstrap(client::Job& job, const Library& library, Request request) {
  if (client::fork_depth() > 0) {
    return Failure{DLRUN_ERROR_USAGE, "a communicator is for the rank's own process, and this is a forked child of it"};
  }
  const std::string name = request.name.empty() ? "NCCL communicator" : "NCCL communicator " + request.name;
  const NameInUse in_use(name);
  if (!in_use.is_mine()) {
    return client::as_failure(DLRUN_ERROR_CONFLICT, {format("another thread is making {} already", quote(name)),
                                                     "give calls that overlap different names"});
  }

  const client::Identity& identity = job.identity();
  const Environment environment = current_environment();
  const auto read = read_settings(environment);
  const Settings settings = read ? *read : Settings();
  const client::Timeout timeout = request.timeout.value_or(settings.timeout);
  Report report{identity.host};
  const auto device = read ? prepare(library, environment, identity.device, report) : read.error();
  if (!device) report.problem = device.error();

  Rounds rounds(job, name, timeout);
  auto verdict =
      rounds.hold(report, [&](auto reports) { return admit(std::move(reports), library, settings.ranks_per_root); });
  if (verdict && verdict->ids.empty()) {
    const int roots = verdict->roots;
    Report second{identity.host};
    if (is_root(identity.rank, identity.world_size, roots)) add_id(library, second);
    verdict = rounds.hold(second, [&](const auto& reports) { return collect_ids(reports, roots); });
  }
  if (!verdict) return verdict.error();
  if (std::ssize(verdict->ids) != std::ptrdiff_t{verdict->roots} * DLRUN_NCCL_ID_BYTES) {
    return Failure{DLRUN_ERROR_OTHER, "the ranks disagree about which of them make NCCL's ids"};
  }

  auto comm = initialise(
      {library, *device, identity.world_size, identity.rank, std::move(verdict->ids), std::move(request.config)},
      timeout);
  if (comm) return comm;
  return Failure{comm.error().status, format("rank {} on {}: {}", identity.rank, identity.host, comm.error().message)};
}

}  // namespace dlrun::nccl
