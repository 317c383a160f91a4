#include "cli/sagemaker.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace dlrun {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

Json read_json(const Environment& environment, std::string_view name) {
  Json value = Json::parse(lookup(environment, name).value_or(""), nullptr, false);
  return value.is_discarded() ? Json() : value;
}

const Json& member(const Json& object, const char* key) {
  static const Json absent;
  return object.contains(key) ? object[key] : absent;
}

Names names_in(const Json& list) {
  Names names;
  for (const Json& item : list) {
    if (item.is_string()) names.push_back(item.get<std::string>());
  }
  return names;
}

bool includes(const Names& names, const std::string& name) { return std::ranges::count(names, name) > 0; }

}  // namespace

// The toolkit gives torchrun the hosts of the "distribution" groups, in the order of the resource configuration.
std::vector<std::string> sagemaker_hosts(const Environment& environment, const std::string& own) {
  Json groups = member(read_json(environment, "SM_RESOURCE_CONFIG"), "instance_groups");
  if (groups.empty()) groups = read_json(environment, "SM_INSTANCE_GROUPS_DICT");
  const Names training_groups = names_in(read_json(environment, "SM_DISTRIBUTION_INSTANCE_GROUPS"));
  Names training;
  Names own_group = names_in(read_json(environment, "SM_CURRENT_INSTANCE_GROUP_HOSTS"));
  for (const Json& group : groups) {
    const Names hosts = names_in(member(group, "hosts"));
    const Json& name = member(group, "instance_group_name");
    if (includes(hosts, own)) own_group = hosts;
    if (name.is_string() && includes(training_groups, name.get<std::string>()))
      training.insert(training.end(), hosts.begin(), hosts.end());
  }
  const Names all = names_in(read_json(environment, "SM_HOSTS"));
  const Names& chosen = includes(training, own) ? training : own_group;
  return includes(chosen, own) && chosen.size() < all.size() ? chosen : all;
}

}  // namespace dlrun
