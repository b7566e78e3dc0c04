#include "common/program/stop_signal.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <csignal>

#include "common/check.h"

namespace swarmflow {
namespace {

// An eventfd that stays readable from the first signal on, since nobody reads it.
int stop_event = -1;

void OnStopSignal(int /*signal*/) { eventfd_write(stop_event, 1); }

}  // namespace

void CatchStopSignals() {
  stop_event = eventfd(0, EFD_CLOEXEC);
  SWARMFLOW_CHECK(stop_event >= 0);
  struct sigaction action{};
  action.sa_handler = OnStopSignal;
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // Respects nohup.
}

bool WaitForStop(Duration patience) {
  pollfd event{.fd = stop_event, .events = POLLIN};
  if (poll(&event, 1, static_cast<int>(patience.count())) < 0) poll(&event, 1, 0);
  return (event.revents & POLLIN) != 0;
}

}  // namespace swarmflow
