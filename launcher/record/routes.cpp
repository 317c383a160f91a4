#include "record/routes.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/format.hpp"
#include "os/paths.hpp"
#include "output/files.hpp"
#include "record/events.hpp"
#include "record/folders.hpp"

namespace dlrun {
namespace {

constexpr int kVersion = 1;
constexpr std::size_t kLargestFile = std::size_t{64} << 20U;

}  // namespace

int write_routes(const std::string& folder, const Routes& routes) {
  Json nodes = Json::array();
  for (const auto& [host, command] : routes.nodes) nodes.push_back({{"host", host}, {"command", command}});
  const Json file{{"version", kVersion}, {"directory", routes.directory}, {"nodes", std::move(nodes)}};
  make_record_folder(folder);
  return replace_record_file(folder, kRoutesName, dump_json(file) + "\n");
}

std::optional<Routes> read_routes(const std::string& folder) {
  std::string text;
  if (read_file(resolve_path(folder, kRoutesName), kLargestFile, text) != 0) return std::nullopt;
  const Json file = Json::parse(text, nullptr, false);
  if (!file.is_object() || number_at(file, "version") != kVersion) return std::nullopt;
  Routes routes{text_at(file, "directory")};
  for (const Json& node : list_at(file, "nodes")) {
    if (auto command = texts_at(node, "command"); !command.empty())
      routes.nodes.push_back({text_at(node, "host"), std::move(command)});
  }
  return routes.nodes.empty() ? std::nullopt : std::optional(std::move(routes));
}

int replace_record_file(const std::string& folder, std::string_view name, std::string_view content) {
  const std::string path = resolve_path(folder, name);
  const std::string draft = format("{}.{}.tmp", path, syscall(SYS_gettid));
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR));
  int problem = file ? write_all(file.get(), content) : errno;
  if (problem == 0 && (fsync(file.get()) != 0 || rename(draft.c_str(), path.c_str()) != 0)) problem = errno;
  if (problem != 0) unlink(draft.c_str());
  return problem;
}

}  // namespace dlrun
