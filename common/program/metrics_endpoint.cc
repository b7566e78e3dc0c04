#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "common/log.h"
#include "common/metrics.h"
#include "common/net/http.h"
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
  Address address = Address::Parse(address_);
  if (!address.IsLoopback() && !public_) {
    throw CLI::ValidationError(
        "--metrics",
        "metrics have no authentication and show the names of queues and runs; to serve "
        "them beyond loopback, add --public-metrics");
  }
  auto http = std::make_unique<httplib::Server>();
  http->new_task_queue = [] { return new httplib::ThreadPool(1, /*max_n=*/4, /*mqr=*/64); };
  http->set_payload_max_length(0);
  http->Get("/metrics", [](const httplib::Request& /*request*/, httplib::Response& response) {
    response.set_content(prometheus::TextSerializer().Serialize(MetricsRegistry()->Collect()),
                         "text/plain; version=0.0.4; charset=utf-8");
  });
  server_ = std::make_shared<HttpListener>(std::move(http), address, !public_, "metrics", "--metrics");
  Log().info("metrics are at http://{}/metrics", address.ToString());
  return true;
}

}  // namespace swarmflow
