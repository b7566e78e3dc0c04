#include "common/program/operator_flags.h"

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

void AddDrainTimeout(CLI::App& app, Duration& timeout) {
  const auto set = [&timeout](const std::string& text) {
    timeout = ParseDuration(text).value_or(Duration(0));
    if (timeout < std::chrono::seconds(2))
      throw CLI::ValidationError(
          "--drain-timeout", std::format("'{}' is not a duration of 2s or more, such as 90s or 5m", text));
  };
  app.add_option_function<std::string>(
         "--drain-timeout", set,
         "How long a worker that is told to stop may take to save and hand over its layers (default 10s)")
      ->type_name("DURATION");
}

}  // namespace swarmflow
