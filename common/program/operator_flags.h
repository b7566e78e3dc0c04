#pragma once

// The flags for credentials and metrics, which are the same in all our programs.

#include <memory>

#include "common/net/credentials.h"
#include "common/program/command_line.h"
#include "common/time.h"

namespace swarmflow {

void AddCredentialFlags(CLI::App& app, CredentialFiles& files);

// Copies the credential paths into a swarmflow::ClientOptions.
template <class Options>
void UseCredentials(Options& client, const CredentialFiles& files) {
  client.tls_ca = files.ca;
  client.tls_cert = files.cert;
  client.tls_key = files.key;
  client.token_file = files.token;
}

// --metrics, and the HTTP server that it asks for.
class MetricsEndpoint {
 public:
  void AddFlags(CLI::App& app);
  // If --metrics was given, serves until destroyed and returns true. Throws if the address cannot be used.
  bool Start();

 private:
  std::string address_;
  bool public_ = false;
  std::shared_ptr<void> server_;
};

void AddDrainTimeout(CLI::App& app, Duration& timeout);

}  // namespace swarmflow
