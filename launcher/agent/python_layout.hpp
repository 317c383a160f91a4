// Where CPython keeps what a stack is made of, on 64-bit machines.
#pragma once

#include <optional>

#include "agent/process_image.hpp"

namespace dlrun {

// Offsets within the structures that their names begin with. The defaults hold for most versions before 3.13.
struct PythonLayout {
  int minor = 0;
  Address runtime_interpreters = 0;
  Address interpreter_next = 0;
  Address interpreter_threads = 0;
  Address thread_next = 8;
  Address thread_frame = 0;
  std::optional<Address> c_frame_frame;  // In 3.11 and 3.12 a _PyCFrame lies between a thread and its frame.
  Address frame_previous = 0;
  Address frame_code = 0;
  Address frame_instruction = 0;  // An index until 3.10, then a pointer.
  std::optional<Address> frame_owner;
  Address code_file = 0;
  Address code_name = 0;
  Address code_first_line = 0;
  Address code_line_table = 0;
  Address code_instructions = 0;
  Address object_type = 8;
  Address bytes_size = 16;
  Address bytes_data = 32;
  Address string_length = 16;
  Address string_state = 32;
  unsigned string_kind_bit = 2;
  Address string_ascii_data = 48;
  Address string_other_data = 72;
};

// `runtime` is the address of _PyRuntime.
Result<PythonLayout> find_python_layout(const ProcessImage& image, Address runtime);

}  // namespace dlrun
