#include "features/preload/standby.hpp"

#include <algorithm>

namespace dlrun {

Standby::Standby(const PreloadSetup& setup, RankStart basis, const std::string& address,
                 std::function<void(const Fields&)> on_frame)
    : basis_(std::move(basis)), head_(setup.python.head), on_frame_(std::move(on_frame)) {
  Command command = hooked(setup, basis_, address + ":standby");
  command.ignores_user_signals = true;
  // Python notes what kind of file each stream is. The standby puts files in their place, to keep what it prints.
  const Descriptor null = open_null();
  const Pipe output = make_pipe();
  pid_ = spawn(command, {null.get(), output.write_end.get(), output.write_end.get()}).pid;
}

Standby::~Standby() {
  if (pid_ == 0) return;
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
}

void Standby::on_called(Descriptor socket) {
  if (news_) {
    release_ = std::move(socket);
    return;
  }
  news_.emplace(std::move(socket), [this] { receive(); });
}

void Standby::follow(const ImportRecord& record) {
  if (!news_ || sent_ >= record.size()) return;
  if (sent_ == 0) {
    const auto& words = basis_.command.arguments;
    const auto passing = passing_variables(basis_);
    news_->send(encode_fields({basis_.command.path,
                               as_list({words.begin(), words.begin() + static_cast<std::ptrdiff_t>(head_)}),
                               as_list({passing.begin(), passing.end()}), variable_list(basis_),
                               argument_list(basis_, head_), cpu_list(basis_)}));
  }
  for (; sent_ < record.size(); ++sent_) news_->send(record[sent_].module + ' ' + record[sent_].text + '\n');
}

void Standby::receive() {
  while (news_->receive()) {
    for (auto frame = take_fields(news_->incoming()); frame && *frame; frame = take_fields(news_->incoming())) {
      const Fields& fields = **frame;
      if (fields.size() != 2) continue;
      if (fields[0] == "temporary" && pid_ != 0) temporaries_.push_back(fields[1]);
      on_frame_(fields);
    }
  }
}

bool Standby::suits(const RankStart& rank) const {
  return pid_ != 0 && release_ &&
         std::ranges::none_of(differences(traits_of(basis_, head_), traits_of(rank, head_)), is_read_unseen);
}

Child Standby::release(const RankStart& rank, Streams streams) {
  temporaries_.clear();
  return make_rank({std::exchange(pid_, 0), std::move(release_)}, rank, head_, {}, streams);
}

}  // namespace dlrun
