#include <openssl/crypto.h>

#include "common/contracts/protocol.h"
#include "common/net/rpc.h"
#include "server/api/access.h"
#include "swarmflow/v1/internal.grpc.pb.h"
#include "swarmflow/v1/tensor.grpc.pb.h"
#include "tests/cluster/ledger.h"
#include "tests/cluster/load.h"

namespace swarmflow::test {
namespace {

class Security : public ::testing::Test {
 protected:
  Security() {
    cluster.AddServer("server", "history,matching");
    cluster.MakeClient().CheckHealth();
    cluster.MakeCertificate("stranger");
  }

  [[nodiscard]] ClientOptions Hasty(const std::string& token) const {
    ClientOptions options = cluster.OptionsFor(token);
    options.patience = {};
    return options;
  }

  [[nodiscard]] Credentials Showing(const std::string& certificate, const std::string& token) const {
    const std::string stem = cluster / certificate;
    return Credentials::Read({cluster / "tls-ca.pem", certificate.empty() ? "" : stem + ".pem",
                              certificate.empty() ? "" : stem + ".key",
                              token.empty() ? "" : (cluster / (token + ".token")).string()});
  }

  // How a stream ends that is opened and closed with nothing said.
  template <class Service, class Open>
  static grpc::StatusCode EndOfStream(const std::string& address, const Credentials& credentials, Open open) {
    const auto stub = Service::NewStub(OpenChannel(Address::Parse(address), credentials));
    grpc::ClientContext context;
    Authorize(context, credentials);
    const auto stream = std::invoke(open, *stub, &context);
    stream->WritesDone();
    return stream->Finish().error_code();
  }

  Deployment cluster{{}};
};

TEST_F(Security, AClientNeedsACertificateAndAToken) {
  const auto refusal = [&](const std::function<void(ClientOptions&)>& spoil) {
    ClientOptions options = Hasty("admin");
    spoil(options);
    return MessageOf<RpcError>([&] { std::ignore = Client(options).Count(); });
  };
  EXPECT_THAT(refusal([](auto& options) { options = {.address = options.address, .patience = {}}; }),
              HasSubstr("give --tls-ca"));
  EXPECT_THAT(refusal([](auto& options) { options.tls_cert = options.tls_key = ""; }),
              HasSubstr("no server is ready"));
  EXPECT_THAT(refusal([&](auto& options) {
                options.tls_cert = cluster / "stranger.pem";
                options.tls_key = cluster / "stranger.key";
              }),
              HasSubstr("no server is ready"));
  EXPECT_THAT(refusal([&](auto& options) { options.tls_ca = cluster / "stranger-ca.pem"; }),
              HasSubstr("not from an authority"));
  EXPECT_THAT(refusal([](auto& options) { options.token_file = ""; }), HasSubstr("needs a token"));
  WriteFile(cluster / "wrong.token", Deployment::Token("nobody"));
  EXPECT_THAT(refusal([&](auto& options) { options.token_file = cluster / "wrong.token"; }),
              HasSubstr("does not know that token"));
  EXPECT_THAT(cluster.At("server").Log(),
              AllOf(Not(HasSubstr("secret-token")), Not(HasSubstr(OperatorsDatabase::kPassword))));
}

TEST_F(Security, ATokenHasOnlyItsRightsInItsNamespaces) {
  const Client reader(Hasty("reader"));
  const Client writer(Hasty("writer"));
  const Client admin(Hasty("admin"));
  const auto lacks = [](const std::string& right, const std::function<void()>& call) {
    EXPECT_THAT(MessageOf<RpcError>(call), HasSubstr("lacks the " + right + " right"));
  };
  lacks("write", [&] { reader.Start(kSleeper, 1, {.id = "id", .task_queue = "queue"}); });
  lacks("write", [&] { Worker(reader, {.task_queue = "queue"}).Run(std::stop_token()); });
  writer.Start(kSleeper, 1, {.id = "id", .task_queue = "queue"});
  EXPECT_EQ(reader.Count(), 1);
  lacks("admin", [&] { writer.Delete("id"); });
  lacks("admin", [&] { writer.CreateNamespace({"other"}); });
  lacks("read", [&] { std::ignore = writer.DescribeCluster(); });
  admin.CreateNamespace({"other"});
  ClientOptions elsewhere = Hasty("writer");
  elsewhere.namespace_name = "other";
  lacks("read", [&] { std::ignore = Client(elsewhere).Count(); });
  EXPECT_EQ(writer.Namespaces().size(), 1);
  EXPECT_EQ(admin.Namespaces().size(), 2);
  EXPECT_EQ(cluster.database.Sql(
                "SELECT count(*) FROM swarmflow.history WHERE position('secret-token' IN events) > 0"),
            "0");
}

TEST_F(Security, OnlyAServerMayCallAsOne) {
  const std::string address = cluster.At("server").Address();
  for (const auto& [token, code] :
       {std::pair("", grpc::UNAUTHENTICATED), {"writer", grpc::PERMISSION_DENIED}}) {
    EXPECT_EQ(EndOfStream<pb::Peers>(address, Showing("tls", token), &pb::Peers::Stub::Feed), code);
    EXPECT_EQ(EndOfStream<pb::Peers>(address, Showing("tls", token), &pb::Peers::Stub::RelayWork), code);
    grpc::ClientContext context;
    Authorize(context, Showing("tls", token));
    pb::RelayedAnswer answer;
    EXPECT_EQ(pb::Peers::NewStub(OpenChannel(Address::Parse(address), Showing("tls", token)))
                  ->Relay(&context, {}, &answer)
                  .error_code(),
              code);
  }
}

TEST_F(Security, AWorkerTakesTensorsOnlyFromThoseWithACertificate) {
  const std::string address = cluster.AddTrainer("t1").Address();
  WaitUntil([&] { return cluster.MakeClient().Workers().size() == 1; });
  const auto deliver = [&](const Credentials& credentials) {
    return EndOfStream<pb::Tensors>(address, credentials, &pb::Tensors::Stub::Deliver);
  };
  EXPECT_EQ(deliver(Showing("tls", "")), grpc::OK);
  for (const Credentials& bad : {Credentials(), Showing("", ""), Showing("stranger", "")})
    EXPECT_EQ(deliver(bad), grpc::UNAVAILABLE);
}

TEST(SecurityFlags, ListeningBeyondLoopbackWithoutAuthenticationNeedsAFlag) {
  const TempFolder folder;
  const auto refusal = [](const std::vector<std::string>& command) {
    const ProgramOutput result = RunProgram(command);
    EXPECT_EQ(result.status, 2);
    return result.errors;
  };
  const std::string server = ProgramPath("swarmflow-server");
  EXPECT_THAT(refusal({server, "dev", "--data-dir", folder.Path(), "--listen", "0.0.0.0:0"}),
              HasSubstr("--allow-unauthenticated"));
  EXPECT_THAT(refusal({ProgramPath("swarmflow-worker"), "--listen", "0.0.0.0:0"}),
              HasSubstr("--allow-unauthenticated"));
  EXPECT_THAT(refusal({server, "dev", "--data-dir", folder.Path(), "--listen", "127.0.0.1:0", "--metrics",
                       "0.0.0.0:0"}),
              HasSubstr("--public-metrics"));
}

TEST(SecurityFlags, ATokensFileIsReadAsPeopleSaveItAndItsMistakesQuoteNoToken) {
  const TempFolder folder;
  const auto read = [&](const std::string& text) {
    WriteFile(folder / "tokens.json", text);
    return server::Access(folder / "tokens.json");
  };
  const server::Access access = read(
      "\xEF\xBB\xBF{\"tokens\": [ // printf %s abc | sha256sum\r\n"
      R"({"name": "a", "rights": {"*": "Read"},
          "sha256": "BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD"},]})");
  EXPECT_TRUE(access.Identify("Bearer abc").value()->Check(server::Right::kRead, "any"));
  EXPECT_FALSE(access.Identify("Bearer abc").value()->Check(server::Right::kWrite, "any"));
  EXPECT_FALSE(access.Identify("Bearer abd"));
  for (const char* text :
       {R"({"tokens": [{"token": "hush-hush-hush-hush)", R"({"tokens": [{"hush-hush-hush-hush": "admin"}]})",
        R"({"tokens": [{"name": "a", "token": "hush", "rights": {}}]})",
        R"({"tokens": [{"name": "a", "token": "hush-hush-hush-hush", "rights": {"*": "hush"}}]})"}) {
    EXPECT_THAT(MessageOf([&] { read(text); }),
                AllOf(HasSubstr("is not a tokens file"), Not(HasSubstr("hush"))));
  }
}

// gRPC's threads may still be ending then, and would free their share of it a second time.
TEST(Tls, OpenSslsStateIsNotFreedWhenAProgramExits) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_after_using_openssl = [] {
    const bool watching = OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CRYPTO_STRINGS, nullptr) == 1 &&
                          OPENSSL_atexit([] { std::_Exit(2); }) == 1;  // Which its cleanup calls.
    std::exit(watching ? 0 : 1);
  };
  EXPECT_EXIT(exit_after_using_openssl(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace swarmflow::test
