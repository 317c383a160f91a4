// Paths in fixed buffers: the guard runs in signal handlers and after vfork, where it may not allocate.
#pragma once

#include <climits>
#include <cstring>
#include <string_view>

namespace dlrun::guard {

// Unlike substr, these cannot throw.
inline std::string_view first(std::string_view text, std::size_t count) { return {text.data(), count}; }
inline std::string_view after(std::string_view text, std::size_t count) {
  return {text.data() + count, text.size() - count};
}

inline std::string_view last_name(std::string_view path) { return after(path, path.rfind('/') + 1); }

inline bool is_dots(std::string_view name) { return name == "." || name == ".."; }

// Removes and returns what comes before the first separator, which is removed too.
inline std::string_view take_until(std::string_view& text, char separator) {
  const std::size_t end = text.find(separator);
  const std::string_view taken = end == std::string_view::npos ? text : first(text, end);
  text = after(text, taken.size() + (end == std::string_view::npos ? 0 : 1));
  return taken;
}

// The root folder is the empty path. Whatever does not fit is dropped whole, and the call returns false.
class Path {
 public:
  std::string_view view() const { return {text_, size_}; }
  const char* c_str() const { return size_ == 0 ? "/" : text_; }
  char* data() { return text_; }
  std::size_t size() const { return size_; }

  void resize(std::size_t size) { text_[size_ = size] = '\0'; }

  // The text may be a part of this path.
  bool assign(std::string_view text) {
    size_ = 0;
    return append(text);
  }

  bool append(std::string_view text) {
    if (size_ + text.size() >= PATH_MAX) return false;
    if (!text.empty()) std::memmove(text_ + size_, text.data(), text.size());
    resize(size_ + text.size());
    return true;
  }

  bool append_number(unsigned long number) {
    const char digit = static_cast<char>('0' + number % 10);
    return (number < 10 || append_number(number / 10)) && append({&digit, 1});
  }

  void go_up() {
    if (const std::size_t slash = view().rfind('/'); slash != std::string_view::npos) resize(slash);
  }

 private:
  std::size_t size_;
  char text_[PATH_MAX];
};

}  // namespace dlrun::guard
