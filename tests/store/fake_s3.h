#pragma once

#include <map>
#include <mutex>

#include "common/net/http.h"

namespace swarmflow::test {

// One bucket, "runs", in memory, with the ways of some stores that SeaweedFS does not have.
class FakeS3 {
 public:
  struct Behaviour {
    bool hides_missing_keys = false;  // As Amazon's, to a caller without s3:ListBucket.
    bool refuses_path_style = false;  // As CoreWeave's.
    bool token_expired = false;
    std::string access_key;  // The only one that it takes, unless empty.
    // Ranged reads and parts are answered only once this many have been under way together.
    int awaited_requests = 0;
  };

  FakeS3();

  [[nodiscard]] std::string Endpoint() const { return std::format("http://localhost:{}", address_.port); }
  void Behave(Behaviour behaviour);
  [[nodiscard]] std::size_t BytesServed(const std::string& key);

 private:
  void Answer(const httplib::Request& request, httplib::Response& response);
  [[nodiscard]] std::string List(const std::string& prefix) const;

  std::mutex mutex_;
  std::condition_variable arrived_;
  Behaviour behaviour_;
  std::map<std::string, std::string> objects_;
  std::map<int, std::string> parts_;
  std::map<std::string, std::size_t> served_;
  Address address_{"127.0.0.1", 0};
  std::optional<HttpListener> listener_;
};

}  // namespace swarmflow::test
