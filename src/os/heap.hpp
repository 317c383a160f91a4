#pragma once

#include <cstddef>

namespace dlrun {

// By default each thread maps a heap of its own, and a stream of output has the heap shrink and grow with every piece.
// Call this before the first thread.
void tune_heap();

// Call from the loop when this many bytes have passed through. What a burst leaves free is given back soon after.
void note_traffic(std::size_t bytes);

}  // namespace dlrun
