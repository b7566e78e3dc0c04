#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "swarmflow/failure.h"
#include "swarmflow/payload.h"

namespace swarmflow {

namespace internal {
class Attempt;
}

struct ActivityInfo {
  std::string workflow_id;
  std::string run_id;
  std::string activity_type;
  // The same for every attempt. `swarmctl activity` takes it.
  std::uint32_t activity_number = 0;
  std::uint32_t attempt = 0;
  Headers headers;  // The workflow's, with what its interceptors added for this call.
};

// One attempt at an activity. Copies share it, and any thread may use them.
class ActivityContext {
 public:
  explicit ActivityContext(std::shared_ptr<internal::Attempt> attempt) : attempt_(std::move(attempt)) {}

  [[nodiscard]] const ActivityInfo& Info() const;

  // 32 hexadecimal digits that are the same for every attempt, and for the same call when a reset makes it
  // again. Calls are the same if they have the same type and input, and as many such calls came before them.
  [[nodiscard]] std::string IdempotencyKey() const;

  // A stop is requested, without any need for heartbeats, when the activity is canceled, when the
  // attempt has timed out, and when a stopping worker's grace has run out.
  [[nodiscard]] std::stop_token StopToken() const;
  // Throws CanceledError once a stop has been requested.
  void ThrowIfCanceled() const;
  // Whether the worker's shutdown grace period has begun. A long activity might then save its progress with a
  // heartbeat, and fail.
  [[nodiscard]] bool WorkerStopping() const;

  // Shows that the attempt is alive. The newest details go to the next attempt, if there is one.
  // Cheap to call often: at most ten a second are sent.
  void Heartbeat() const { SendHeartbeat(std::nullopt); }
  template <class T>
  void Heartbeat(const T& details) const {
    SendHeartbeat(Encode(details));
  }
  template <class T>
  [[nodiscard]] std::optional<T> EarlierHeartbeat() const {
    return EarlierDetails().transform(Decode<T>);
  }

  // Names this attempt to Client::Complete, Fail and Heartbeat, in any process. It is safe in a URL.
  [[nodiscard]] std::string Token() const;
  // Ends the worker's part, once the token has been handed on. The attempt goes on, through any restart,
  // until a client ends it or it times out. What the function returns afterwards is ignored.
  void CompleteLater() const;

 protected:
  // An exception from `encode` fails the activity for good, since another attempt would repeat its effect.
  void CompleteWith(const std::function<Payload()>& encode) const;
  void FailWith(const std::exception_ptr& error) const;

 private:
  void SendHeartbeat(std::optional<Payload> details) const;
  [[nodiscard]] std::optional<Payload> EarlierDetails() const;

  std::shared_ptr<internal::Attempt> attempt_;
};

// An attempt that holds no thread while it waits. Only the first outcome counts, and the attempt
// fails if its last copy is destroyed without one.
template <class R>
class AsyncActivity : public ActivityContext {
 public:
  using ActivityContext::ActivityContext;

  template <class T = R>
    requires(!std::is_void_v<T>)
  void Complete(const std::type_identity_t<T>& result) const {
    CompleteWith([&] { return internal::EncodeReadable(result); });
  }
  void Complete() const
    requires std::is_void_v<R>
  {
    CompleteWith([] { return Payload(); });
  }
  void Fail(const std::exception_ptr& error) const { FailWith(error); }
};

}  // namespace swarmflow
