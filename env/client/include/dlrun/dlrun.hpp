// libdlrun for C++17: <dlrun/dlrun.h> with exceptions, and handles that abort unless committed. See dlrun(3).
#ifndef DLRUN_DLRUN_HPP
#define DLRUN_DLRUN_HPP

#include <dlrun/dlrun.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace dlrun {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(dlrun_status status, const std::string& message, int exit_status = 1)
      : std::runtime_error(message), status_(status), exit_status_(exit_status) {}

  dlrun_status status() const noexcept { return status_; }
  int exit_status() const noexcept { return exit_status_; }

 private:
  dlrun_status status_;
  int exit_status_;
};

using Timeout = std::optional<std::chrono::milliseconds>;
using Metrics = std::map<std::string, double>;

struct OnceOptions {
  bool per_node = false;
  std::string key = {};  // With one, the result outlives the job.
  Timeout timeout = {};
};

namespace detail {

inline void check(dlrun_status status) {
  if (status != DLRUN_OK) throw Error(status, dlrun_error_message(), dlrun_error_exit_status());
}

// C would silently cut the name short.
inline const char* whole(const std::string& name) {
  if (name.find('\0') != std::string::npos) throw Error(DLRUN_ERROR_USAGE, "a name or key cannot hold a NUL");
  return name.c_str();
}

// A deadline that has passed leaves no time, rather than all the time.
inline std::int64_t milliseconds(Timeout timeout) {
  return timeout ? std::max<std::int64_t>(timeout->count(), 0) : DLRUN_NO_TIMEOUT;
}

inline std::optional<std::string> if_any(const char* text) {
  return text ? std::optional<std::string>(text) : std::nullopt;
}

struct Drop {
  void operator()(dlrun_buffer* buffer) const noexcept { dlrun_buffer_free(buffer); }
  void operator()(dlrun_publication* publication) const noexcept { dlrun_publish_abort(publication); }
  void operator()(dlrun_checkpoint* checkpoint) const noexcept { dlrun_checkpoint_abort(checkpoint, nullptr); }
  void operator()(dlrun_once* once) const noexcept { dlrun_once_abort(once, nullptr, 1); }
};

template <typename Handle>
using Owned = std::unique_ptr<Handle, Drop>;

inline std::string take(dlrun_buffer* buffer) {
  const Owned<dlrun_buffer> owned(buffer);
  return std::string(static_cast<const char*>(dlrun_buffer_data(buffer)), dlrun_buffer_size(buffer));
}

}  // namespace detail

class [[nodiscard]] Publication {
 public:
  explicit Publication(dlrun_publication* handle) : handle_(handle), path_(dlrun_publish_path(handle)) {}

  const std::string& path() const noexcept { return path_; }
  void commit() { detail::check(dlrun_publish_commit(handle_.release())); }
  void abort() noexcept { handle_.reset(); }

 private:
  detail::Owned<dlrun_publication> handle_;
  std::string path_;
};

// Move it to another thread to save in the background.
class [[nodiscard]] Checkpoint {
 public:
  explicit Checkpoint(dlrun_checkpoint* handle) : handle_(handle), dir_(dlrun_checkpoint_dir(handle)) {}

  const std::string& dir() const noexcept { return dir_; }
  void set_metric(const std::string& name, double value) {
    detail::check(dlrun_checkpoint_set_metric(handle_.get(), detail::whole(name), value));
  }
  void commit(Timeout timeout = {}) {
    detail::check(dlrun_checkpoint_commit(handle_.release(), detail::milliseconds(timeout)));
  }
  void abort(const std::string& reason = {}) noexcept { dlrun_checkpoint_abort(handle_.release(), reason.c_str()); }

 private:
  detail::Owned<dlrun_checkpoint> handle_;
  std::string dir_;
};

// A reference to the process's job; copy it freely.
class Job {
 public:
  explicit Job(dlrun_job* handle) noexcept : handle_(handle) {}
  dlrun_job* handle() const noexcept { return handle_; }

  int rank() const noexcept { return dlrun_rank(handle_); }
  int world_size() const noexcept { return dlrun_world_size(handle_); }
  int local_rank() const noexcept { return dlrun_local_rank(handle_); }
  int local_world_size() const noexcept { return dlrun_local_world_size(handle_); }
  int node_rank() const noexcept { return dlrun_node_rank(handle_); }
  int writer_rank() const noexcept { return dlrun_writer_rank(handle_); }
  bool is_writer() const noexcept { return dlrun_is_writer(handle_) != 0; }
  bool is_node_leader() const noexcept { return dlrun_is_node_leader(handle_) != 0; }
  int attempt() const noexcept { return dlrun_attempt(handle_); }
  std::optional<int> device() const noexcept {
    const int ordinal = dlrun_device(handle_);
    return ordinal < 0 ? std::nullopt : std::optional<int>(ordinal);
  }
  std::string job_id() const { return dlrun_job_id(handle_); }
  std::string host() const { return dlrun_host(handle_); }
  std::optional<std::string> output_dir() const { return detail::if_any(dlrun_output_dir(handle_)); }
  std::optional<std::string> rank_dir() const { return detail::if_any(ask(dlrun_rank_dir)); }
  std::optional<std::string> resume_from() const { return detail::if_any(ask(dlrun_resume_from)); }
  std::string scratch() const { return ask(dlrun_scratch); }

  void heartbeat() const { detail::check(dlrun_heartbeat(handle_)); }
  bool stop_requested() const { return ask(dlrun_stop_requested) != 0; }

  void write_text(const std::string& name, std::string_view text) const { write_bytes(name, text.data(), text.size()); }
  void write_bytes(const std::string& name, const void* data, std::size_t size) const {
    detail::check(dlrun_write_bytes(handle_, detail::whole(name), data, size));
  }
  void remove(const std::string& name) const { detail::check(dlrun_remove(handle_, detail::whole(name))); }

  Publication publish(const std::string& name) const {
    dlrun_publication* publication = nullptr;
    detail::check(dlrun_publish_begin(handle_, detail::whole(name), &publication));
    return Publication(publication);
  }

  // One caller runs `work`, which returns a string or nothing, and all get that. If it throws, the exception goes on to
  // that caller, and the others get an Error with its text.
  template <typename Work>
  std::string once(const std::string& name, Work&& work, const OnceOptions& options = {}) const {
    dlrun_once* once = nullptr;
    dlrun_buffer* earlier = nullptr;
    detail::check(dlrun_once_begin(handle_, detail::whole(name),
                                   options.per_node ? DLRUN_ONCE_PER_NODE : DLRUN_ONCE_PER_JOB,
                                   detail::whole(options.key), detail::milliseconds(options.timeout), &once, &earlier));
    if (!once) return detail::take(earlier);
    detail::Owned<dlrun_once> turn(once);
    std::string result;
    try {
      if constexpr (std::is_void_v<std::invoke_result_t<Work>>) {
        std::forward<Work>(work)();
      } else {
        result = std::string(std::forward<Work>(work)());
      }
    } catch (const std::exception& exception) {
      dlrun_once_abort(turn.release(), exception.what(), 1);
      throw;
    }
    detail::check(dlrun_once_commit(turn.release(), result.data(), result.size()));
    return result;
  }

  void barrier(const std::string& name, Timeout timeout = {}) const {
    detail::check(dlrun_barrier(handle_, detail::whole(name), detail::milliseconds(timeout)));
  }

  // The root is the writer unless it is given.
  std::string broadcast(const std::string& name, std::string_view data, std::optional<int> root = {},
                        Timeout timeout = {}) const {
    dlrun_buffer* result = nullptr;
    detail::check(dlrun_broadcast(handle_, detail::whole(name), root.value_or(writer_rank()), data.data(), data.size(),
                                  detail::milliseconds(timeout), &result));
    return detail::take(result);
  }

  Checkpoint checkpoint(std::int64_t step, const Metrics& metrics = {}, Timeout timeout = {}) const {
    dlrun_checkpoint* begun = nullptr;
    detail::check(dlrun_checkpoint_begin(handle_, step, detail::milliseconds(timeout), &begun));
    Checkpoint open(begun);
    for (const auto& [name, value] : metrics) open.set_metric(name, value);
    return open;
  }

 private:
  template <typename Answer>
  Answer ask(dlrun_status (*query)(dlrun_job*, Answer*)) const {
    Answer answer{};
    detail::check(query(handle_, &answer));
    return answer;
  }

  dlrun_job* handle_;
};

inline Job current() {
  dlrun_job* job = nullptr;
  detail::check(dlrun_current(&job));
  return Job(job);
}

}  // namespace v1
}  // namespace dlrun

#endif  // DLRUN_DLRUN_HPP
