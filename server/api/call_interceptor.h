#pragma once

#include "common/contracts/calls.h"
#include "common/metrics.h"
#include "server/api/access.h"
#include "server/api/admission.h"
#include "server/engine_slot.h"

namespace swarmflow::server {

// What a client's call goes through on its way to the engine, whether it came by gRPC or from the web page.
struct CallInterceptor {
  // `request` must live until `done` has run, which it does once, within a turn.
  template <class Request, class Response>
  void Serve(const char* method, Right right, std::string_view authorization, const Request& request,
             Callback<Result<Response>> done) const {
    auto finish = [method, done = std::move(done), watch = Stopwatch()](Result<Response> result) mutable {
      Count(method, result.transform([](const Response&) {}), watch.Seconds());
      done(std::move(result));
    };
    if constexpr (std::is_same_v<Request, pb::StartBulkOperationRequest>) {
      if (request.action().has_remove()) right = Right::kAdmin;
    }
    const Result<const Grant*> grant = access.Identify(authorization);
    Result<> admitted =
        grant.and_then([&](const Grant* known) { return known->Check(right, NamespaceOf(request)); });
    const std::size_t bytes = request.ByteSizeLong();
    slot.loop.Turn([&] {
      if (admitted && slot.engine == nullptr) admitted = std::unexpected(slot.UnavailableError());
      if (admitted) admitted = admission.Enter(KindOf<Request>(), bytes);
      if (!admitted) {
        finish(std::unexpected(admitted.error()));
        return;
      }
      slot.engine->Handle(request, Reply<Response>([this, finish = std::move(finish), bytes,
                                                    grant = *grant](Result<Response> result) mutable {
                            admission.Leave(KindOf<Request>(), bytes);
                            if constexpr (std::is_same_v<Response, pb::ListNamespacesResponse>) {
                              if (result) HideFrom(*grant, *result);
                            }
                            finish(std::move(result));
                          }));
    });
  }

  EngineSlot& slot;
  const Access& access;
  Admission& admission;

 private:
  template <class Request>
  static std::string_view NamespaceOf(const Request& request) {
    if constexpr (requires { request.namespace_(); }) {
      return request.namespace_();
    } else if constexpr (requires { request.settings(); }) {
      return request.settings().name();
    } else {
      return kEverywhere;
    }
  }

  template <class Request>
  static constexpr Admission::Kind KindOf() {
    if (std::is_same_v<Request, pb::AwaitWorkflowRequest>) return Admission::Kind::kWait;
    const bool urgent = std::is_same_v<Request, pb::TerminateWorkflowRequest> ||
                        std::is_same_v<Request, pb::CheckHealthRequest>;
    return urgent ? Admission::Kind::kUrgent : Admission::Kind::kCall;
  }

  static void Count(const char* method, const Result<>& outcome, double seconds);
  static void HideFrom(const Grant& grant, pb::ListNamespacesResponse& list);
};

}  // namespace swarmflow::server
