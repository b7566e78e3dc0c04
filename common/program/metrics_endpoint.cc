#include "common/net/metrics_server.h"
#include "common/program/operator_flags.h"

namespace swarmflow {

void MetricsEndpoint::AddFlags(CLI::App& app) {
  app.add_option("--metrics", address_, "Serve Prometheus metrics at http://HOST:PORT/metrics")
      ->type_name("HOST:PORT")
      ->check(AddressValidator());
  app.add_flag("--public-metrics", public_, "Let anyone read --metrics: other accounts, and beyond loopback");
}

bool MetricsEndpoint::Start() {
  if (address_.empty()) return false;
  try {
    server_ = ServeMetrics(address_, public_, "--metrics", "--public-metrics");
  } catch (const std::invalid_argument& error) {
    throw CLI::ValidationError("--metrics", error.what());
  }
  return true;
}

}  // namespace swarmflow
