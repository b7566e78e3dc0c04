#pragma once

// The two halves of a stream of messages, over gRPC or within a process. A stream keeps its order, and
// loses messages only by ending. Use both halves within turns of the loop.

#include <memory>

#include "common/result.h"

namespace swarmflow {

// Neither method calls anything back before it returns.
template <class Out>
class Link {
 public:
  virtual ~Link() = default;
  virtual void Send(Out message) = 0;
  // After this, the Receiver of this end is never called again. Closing twice does no harm.
  virtual void Close(const Error& reason) = 0;
};

template <class In>
struct Receiver {
  Callback<In> on_message;
  // The other end has closed the stream, or it has broken.
  Callback<const Error&> on_end;
};

}  // namespace swarmflow
