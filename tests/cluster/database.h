#pragma once

#include "tests/cluster/hosts.h"

namespace swarmflow::test {

// An operator's PostgreSQL on the hub's address, which may have a synchronous standby.
class OperatorsDatabase {
 public:
  static constexpr std::string_view kPassword = "a-password-that-no-log-may-hold";

  OperatorsDatabase(fs::path folder, bool with_standby);

  // Names both.
  [[nodiscard]] std::string Url() const;
  // The first value that a statement gives, if any.
  std::string Sql(const std::string& statement) const;

  // Each kills every process of the primary. The first starts it again; the second promotes the standby, and
  // gives that a new one.
  void CrashAndRestart(const std::function<void()>& meanwhile = [] {});
  void FailOver();

 private:
  [[nodiscard]] fs::path DataOf(int node) const { return folder_ / std::to_string(node); }
  [[nodiscard]] std::string UrlOf(int node) const;
  [[nodiscard]] std::unique_ptr<Process> Run(std::vector<std::string> command) const;
  void Start(int node);
  void Kill(int node);
  void AddStandby();

  fs::path folder_;
  int primary_ = 0;
  std::array<std::unique_ptr<Process>, 2> postmasters_;
};

}  // namespace swarmflow::test
