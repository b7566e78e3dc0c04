// What the handlers of clients' calls share.
#pragma once

#include "history/machine/validate.h"
#include "history/store.h"

namespace swarmflow::history {

template <class Request>
WorkflowKey KeyOf(const Request& request) {
  return {request.namespace_(), request.workflow_id()};
}

// How long a call that has `wait_ms` is held.
template <class Request>
Duration WaitOf(const Request& request, Duration long_poll) {
  return request.wait_ms() > 0 ? std::min(long_poll, Duration(request.wait_ms())) : long_poll;
}

// Answers with the first error, if there is one.
template <class T>
bool Rejected(Reply<T>& reply, std::initializer_list<Result<>> checks) {
  const Result<> valid = FirstError(checks);
  if (!valid) reply(std::unexpected(valid.error()));
  return !valid;
}

inline std::unexpected<Error> NoSuchRun(const RunFilter& filter) {
  const std::string& id = filter.run_id.empty() ? filter.chain_id : filter.run_id;
  if (!id.empty()) return Refuse(Code::kNotFound, "workflow '{}' has no run {}", filter.key.id, id);
  return Refuse(Code::kNotFound,
                "namespace '{}' has no workflow '{}'; `swarmctl workflow list` shows those it has",
                filter.key.space, filter.key.id);
}

}  // namespace swarmflow::history
