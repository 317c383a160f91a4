#include "cli/flag_search.hpp"

#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"
#include "cli/draft.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kSharedWithTorchrun = "--nproc-per-node --max-restarts --log-dir --virtual-local-rank";
constexpr std::string_view kOnlyForTorchrunsSake = "--local-rank-arg --python";

struct Table {
  Dialect dialect;
  std::string_view program;
  std::span<const Flag> flags;
  std::span<const RefusedFlag> refusals;

  bool has(std::string_view names, const std::string& name) const {
    return is_one_of(name, names) || (dialect == Dialect::kMpirun && is_one_of("-" + name, names));
  }
};

auto tables() {
  return std::to_array<Table>({{Dialect::kOwn, "dlrun", own_flags(), {}},
                               {Dialect::kTorchrun, "torchrun", torchrun_flags(), torchrun_refusals()},
                               {Dialect::kSrun, "srun", srun_flags(), srun_refusals()},
                               {Dialect::kMpirun, "mpirun", mpirun_flags(), mpirun_refusals()},
                               {Dialect::kMpirun, "horovodrun", {}, horovodrun_refusals()}});
}

std::string with_hyphens(std::string_view typed) {
  std::string name(typed == "-np" ? "--np" : typed);
  std::replace(name.begin(), name.end(), '_', '-');
  return name;
}

}  // namespace

std::optional<KnownFlag> find_flag(std::string_view typed) {
  const std::string name = with_hyphens(typed);
  for (const auto& table : tables()) {
    for (const auto& flag : table.flags) {
      if (table.has(flag.names, name)) return KnownFlag{&flag, table.dialect};
    }
  }
  return std::nullopt;
}

Result<KnownFlag> find_flag_or_prefix(std::string_view typed) {
  if (const auto known = find_flag(typed)) return *known;
  const std::string prefix = with_hyphens(typed);
  const Flag* found = nullptr;
  std::set<std::string> names;
  for (const auto& [flag, dialect] : flags_of_torchrun()) {
    if (!flag->last_name().starts_with(prefix)) continue;
    found = flag;
    names.emplace(flag->last_name());
  }
  if (found == nullptr) return unknown_option(typed);
  // To torchrun, --node is --node-rank; someone who types it here more likely means --nodes.
  for (const auto& flag : own_flags()) {
    if (flag.last_name().starts_with(prefix)) names.emplace(flag.last_name());
  }
  if (names.size() == 1) return KnownFlag{found, Dialect::kTorchrun};
  return Error{format("the option {} is ambiguous", quote(typed)),
               format("write one of {}", join_briefly({names.begin(), names.end()}))};
}

std::optional<Error> find_refusal(std::string_view typed) {
  if (find_flag(typed)) return std::nullopt;
  const std::string name = with_hyphens(typed);
  for (const auto& table : tables()) {
    for (const auto& [names, alternative] : table.refusals) {
      if (!table.has(names, name)) continue;
      return Error{format("{}'s {} does not apply to dlrun", table.program, typed), std::string(alternative)};
    }
  }
  return std::nullopt;
}

std::optional<std::string> suggest_flag(std::string_view typed) {
  std::vector<std::string_view> known;
  for (const auto& table : tables()) {
    for (const auto& flag : table.flags) {
      for (const auto name : split_words(flag.names)) known.push_back(name);
    }
  }
  return suggest(to_lower(with_hyphens(typed.starts_with("--") ? std::string(typed) : format("-{}", typed))), known);
}

Error unknown_option(std::string_view typed) {
  return {format("unknown option {}", quote(typed)), suggest_flag(typed).value_or(kSeeHelp)};
}

std::vector<KnownFlag> flags_of_torchrun() {
  std::vector<KnownFlag> flags;
  for (const auto& flag : own_flags()) {
    if (is_one_of(flag.last_name(), kSharedWithTorchrun)) flags.push_back({&flag, Dialect::kOwn});
  }
  for (const auto& flag : torchrun_flags()) {
    if (!is_one_of(flag.last_name(), kOnlyForTorchrunsSake)) flags.push_back({&flag, Dialect::kTorchrun});
  }
  return flags;
}

std::string as_own(std::string_view name, Draft& draft, const std::string& value) {
  return find_flag(name).value().flag->apply(draft, value);
}

Result<> apply_flag(KnownFlag known, std::string_view typed, const std::string& value, Draft& draft) {
  draft.dialects.insert(known.dialect);
  draft.flag = known.flag->last_name();
  draft.given.emplace(draft.flag);
  const std::string expected = known.flag->apply(draft, value);
  if (expected.empty()) return Done{};
  // A variable's value may be a secret.
  const auto equals = draft.flag == "--export" ? value.find('=') : std::string::npos;
  const std::string shown = equals == std::string::npos ? value : value.substr(0, equals) + "=...";
  return Error{format("{} cannot be {}", typed, quote(shown)), format("give {}", expected)};
}

}  // namespace dlrun
