#pragma once

// Does all that release 0.1 let pass without a word. tests/histories/careless.json is that release's run of
// it.

#include <cmath>

#include "swarmflow/cleanup.h"
#include "swarmflow/registry.h"

namespace swarmflow::test {

inline constexpr Workflow<int(int)> kCareless{"Careless"};
inline constexpr Signal<unsigned> kCarelessCount{"count"};

inline Task<> Decline() {
  throw ApplicationError({.type = "Declined"});
  co_return;
}

inline Task<int> Careless(WorkflowContext& context, int given) {
  const ActivityOptions options{.start_to_close = std::chrono::hours(1)};
  context.Spawn(Decline());
  const int cut = co_await context.Execute(Activity<int(double)>{"Fraction"}, NAN, options);
  const unsigned wrapped = co_await context.Receive(kCarelessCount);
  Saga saga(context);
  saga.Compensate(Decline());
  const auto undone = co_await Try(saga.Run(Decline()));
  context.Execute(Activity<int(double)>{"Fraction"}, given + cut + static_cast<double>(wrapped), options);
  co_return undone.error().type == "Declined" ? 1 : 0;
}

}  // namespace swarmflow::test
