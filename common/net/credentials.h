#pragma once

#include <cstdint>
#include <string>

namespace swarmflow {

// The paths of a process's credential files, as given by flags. Any may be empty.
struct CredentialFiles {
  std::string ca;
  std::string cert;
  std::string key;
  std::string token;
};

// What a process shows to others, and whom it trusts. The PEM texts may be empty.
struct Credentials {
  // Throws std::invalid_argument, naming the file and what is wrong with it, and never quoting it.
  static Credentials Read(const CredentialFiles& files);

  [[nodiscard]] bool DialsWithTls() const { return !ca.empty() || !cert.empty(); }

  std::string ca;  // If empty, the system's certificate authorities are trusted.
  std::string cert;
  std::string key;
  std::string token;
  // Without TLS, loopback is trusted only where this process's account or root holds the other end.
  bool trusts_any_account = false;
};

// Who may connect to a port. kOwnAccount includes root.
enum class Callers : std::uint8_t { kAnyone, kOwnAccount, kWithCertificate };

// Throws std::invalid_argument unless `token` is a valid bearer token. `what` begins the message.
void CheckToken(const std::string& token, const std::string& what);

}  // namespace swarmflow
