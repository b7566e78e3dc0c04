#pragma once

#include <span>

#include "swarmflow/interceptor.h"

namespace swarmflow::internal {

// Runs `call` inside each of the interceptors. `around(interceptor, next)` calls one of them.
template <class Around>
void Intercept(std::span<const std::shared_ptr<Interceptor>> interceptors, const Around& around,
               const Interceptor::Next& call) {
  if (interceptors.empty()) {
    call();
  } else {
    around(*interceptors.front(), [&] { Intercept(interceptors.subspan(1), around, call); });
  }
}

}  // namespace swarmflow::internal
