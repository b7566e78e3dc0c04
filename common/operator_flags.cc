#include "common/operator_flags.h"

#include <prometheus/exposer.h>
#include <prometheus/registry.h>

#include "common/address.h"
#include "common/log.h"
#include "common/metrics.h"

namespace swarmflow {

void AddCredentialFlags(CLI::App& app, CredentialFiles& files) {
  const auto add = [&](const char* flag, std::string& path, const char* variable, const char* help) {
    app.add_option(flag, path, help)->type_name("FILE")->envname(variable)->group("Credentials");
  };
  add("--tls-ca", files.ca, "SWARMFLOW_TLS_CA", "Use TLS, and trust the authorities in this PEM file");
  add("--tls-cert", files.cert, "SWARMFLOW_TLS_CERT", "This process's certificate");
  add("--tls-key", files.key, "SWARMFLOW_TLS_KEY", "That certificate's private key");
  add("--token-file", files.token, "SWARMFLOW_TOKEN_FILE", "The bearer token to show to servers");
}

void MetricsEndpoint::AddFlags(CLI::App& app) {
  app.add_option("--metrics", address_, "Serve Prometheus metrics at http://HOST:PORT/metrics")
      ->type_name("HOST:PORT")
      ->check(AddressValidator());
  app.add_flag("--public-metrics", public_, "Allow --metrics beyond loopback, where anyone can read them");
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
  std::shared_ptr<prometheus::Exposer> exposer;
  try {
    exposer = std::make_shared<prometheus::Exposer>(address.ToString(), /*num_threads=*/2);
  } catch (const std::exception&) {
    throw std::runtime_error(
        std::format("cannot serve metrics on {}: the port is in use, or the host is not this one; choose "
                    "another with --metrics",
                    address.ToString()));
  }
  exposer->RegisterCollectable(MetricsRegistry());
  address.port = exposer->GetListeningPorts().at(0);
  Log().info("metrics are at http://{}/metrics", address.ToString());
  server_ = std::move(exposer);
  return true;
}

}  // namespace swarmflow
