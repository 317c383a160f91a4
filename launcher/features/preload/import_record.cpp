#include "features/preload/import_record.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "net/secret.hpp"
#include "os/paths.hpp"
#include "protocol/version.hpp"

namespace dlrun {

std::string encode_record(const ImportRecord& record) {
  Fields fields;
  for (const auto& event : record) fields.insert(fields.end(), {event.module, event.text});
  return encode_fields(fields);
}

ImportRecord decode_record(std::string_view bytes) {
  const Fields fields = decode_fields(bytes).value_or(Fields());
  ImportRecord record;
  for (std::size_t index = 0; index + 1 < fields.size(); index += 2)
    record.push_back({fields[index], fields[index + 1]});
  return record;
}

std::string describe_modules(const std::vector<std::string>& modules) {
  constexpr std::size_t kMostNames = 8;
  if (modules.size() <= kMostNames) return modules.empty() ? "nothing" : printable(join(modules, ", "));
  std::vector<std::string> packages;
  for (const auto& module : modules) {
    const std::string package = module.substr(0, module.find('.'));
    if (std::ranges::count(packages, package) == 0) packages.push_back(package);
  }
  return printable(join(packages, ", "));
}

RememberedImports RememberedImports::load(const Command& command, const PythonCommand& python) {
  const std::string base = state_folder(command.environment);
  if (base.empty()) return {};
  const Fields program{std::to_string(kProtocol), command.path, command.directory, python.script, python.module};
  RememberedImports found{format("{}/imports/{}", base, short_digest(encode_fields(program)))};
  const Descriptor file(open(found.path.c_str(), O_RDONLY | O_CLOEXEC));
  const auto fields = decode_fields(file ? read_whole_file(file) : "");
  if (fields && fields->size() == 2) found = {found.path, decode_record(fields->front()), fields->back()};
  return found;
}

void RememberedImports::update(const ImportRecord& latest, const std::string& unfit) const {
  if (path.empty() || latest.empty() || (latest == record && unfit.empty())) return;
  const bool is_alike = std::ranges::equal(latest, record, {}, &ImportEvent::module, &ImportEvent::module);
  const std::string bytes = encode_fields({encode_record(latest), unfit.empty() && is_alike ? first_unfit : unfit});
  const std::string temporary = format("{}.{:016x}", path, random_id());
  make_directories(parent_of(path));
  // Private, since it has the variables that the script sets.
  const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file || write_all(file.get(), bytes) != 0 || rename(temporary.c_str(), path.c_str()) != 0)
    unlink(temporary.c_str());
}

ImportRecord RememberedImports::fit_part() const {
  return {record.begin(),
          first_unfit.empty() ? record.end() : std::ranges::find(record, first_unfit, &ImportEvent::module)};
}

}  // namespace dlrun
