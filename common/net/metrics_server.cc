#include "common/net/metrics_server.h"

#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "common/log.h"
#include "common/metrics.h"
#include "common/net/http.h"

namespace swarmflow {

std::shared_ptr<void> ServeMetrics(std::string_view address, bool is_public, std::string_view address_setting,
                                   std::string_view public_setting) {
  Address listening = Address::Parse(address);
  if (!listening.IsLoopback() && !is_public) {
    throw std::invalid_argument(
        std::format("metrics have no authentication and show the names of queues and runs; to serve them "
                    "beyond loopback, add {}",
                    public_setting));
  }
  auto http = std::make_unique<httplib::Server>();
  http->new_task_queue = [] { return new httplib::ThreadPool(4, /*max_n=*/4, /*mqr=*/64); };
  http->set_payload_max_length(0);
  http->Get("/metrics", [](const httplib::Request& /*request*/, httplib::Response& response) {
    response.set_content(prometheus::TextSerializer().Serialize(MetricsRegistry()->Collect()),
                         "text/plain; version=0.0.4; charset=utf-8");
  });
  auto server =
      std::make_shared<HttpListener>(std::move(http), listening, !is_public, "metrics", address_setting);
  Log().info("metrics are at http://{}/metrics", listening.ToString());
  return server;
}

}  // namespace swarmflow
