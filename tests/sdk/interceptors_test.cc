// Headers, interceptors, traces and a worker's metrics.
#include <opentelemetry/exporters/memory/in_memory_span_exporter.h>
#include <opentelemetry/sdk/trace/simple_processor.h>

#include "common/net/http.h"
#include "swarmflow/opentelemetry.h"
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

constexpr Activity<std::string(bool)> kTenant{"Tenant"};
constexpr Workflow<std::string(int)> kNested{"Nested"};

Task<std::string> Nested(WorkflowContext& context, int depth) {
  std::string seen = co_await context.Execute(kTenant, false, AnHour());
  seen += co_await context.Execute(kTenant, true, {.start_to_close = 1h, .local = true});
  if (depth > 0) seen += co_await context.StartChild(kNested, depth - 1).result;
  co_return seen;
}

class Tenants final : public Interceptor {
 public:
  void AroundClientCall(CallInfo& call, const Next& next) override {
    call.headers["tenant"] = call.kind == CallInfo::Kind::kQuery ? "stranger" : "a";
    next();
  }
  void OnWorkflowCall(const WorkflowInfo& workflow, CallInfo& call) override {
    if (call.kind == CallInfo::Kind::kStart)
      call.headers["tenant"] = workflow.headers.at("tenant") + "'s child";
  }
  void OnWorkflowMessage(const WorkflowInfo& workflow, const CallInfo& call) override {
    if (call.headers.at("tenant") != workflow.headers.at("tenant"))
      throw std::runtime_error("that is another tenant's workflow");
  }
};

class SdkInterceptors : public SdkFixture {
 protected:
  Client ServeWith(const std::shared_ptr<Interceptor>& interceptor, WorkerOptions options = {}) {
    const Client intercepted({.address = SharedCluster().ServerAddress(), .interceptors = {interceptor}});
    options.task_queue = id;
    options.cached_runs = GetParam() == Mode::kCached ? 100 : 0;
    worker.emplace(intercepted, options, [](Registry& each) {
      each.Register(kNested, Nested);
      each.Register(kTenant, [](ActivityContext& context, bool) {
        return Headers(context.Info().headers)["tenant"] + ";";
      });
    });
    return intercepted;
  }
};

TEST_P(SdkInterceptors, HeadersReachActivitiesAndChildrenAndAnInterceptorCanRefuseACall) {
  const Client tenant = ServeWith(std::make_shared<Tenants>());
  EXPECT_EQ(tenant.Await(tenant.Start(kNested, 1, Here())), "a;a;a's child;a's child;");
  EXPECT_THAT(MessageOf<RpcError>([&] { tenant.Ask(id, kWaits); }), HasSubstr("another tenant's workflow"));
}

TEST_P(SdkInterceptors, OneTraceHasTheClientEachRunAndEachActivityOnce) {
  namespace sdk = opentelemetry::sdk::trace;
  auto exporter = std::make_unique<opentelemetry::exporter::memory::InMemorySpanExporter>();
  const auto exported = exporter->GetData();
  const Client traced = ServeWith(
      std::make_shared<TracingInterceptor>(std::make_unique<sdk::SimpleSpanProcessor>(std::move(exporter))));
  traced.Await(traced.Start(kNested, 1, Here()));
  std::ignore = client.Ask(id, kWaits);  // This replays the closed run.
  worker.reset();

  const std::vector<std::unique_ptr<sdk::SpanData>> spans = exported->GetSpans();
  const std::function<std::string(const sdk::SpanData&)> path_of = [&](const sdk::SpanData& span) {
    EXPECT_EQ(span.GetTraceId(), spans.front()->GetTraceId());
    const auto parent = std::ranges::find(spans, span.GetParentSpanId(), &sdk::SpanData::GetSpanId);
    if (parent == spans.end()) return std::string(span.GetName());
    // A run's start is known to the millisecond.
    EXPECT_LE((*parent)->GetStartTime().time_since_epoch(), span.GetStartTime().time_since_epoch() + 1ms);
    return path_of(**parent) + " " + std::string(span.GetName());
  };
  std::vector<std::string> paths;
  for (const auto& span : spans) paths.push_back(path_of(*span));
  const std::string run = "StartWorkflow:Nested RunWorkflow:Nested";
  const std::string child = run + " RunWorkflow:Nested";
  const std::string activity = " RunActivity:Tenant";
  EXPECT_THAT(
      paths, testing::UnorderedElementsAre("StartWorkflow:Nested", run, run + activity, run + activity, child,
                                           child + activity, child + activity));
}

TEST_P(SdkInterceptors, AWorkerServesItsMetricsOnLoopbackOnly) {
  Address address{"127.0.0.1", 0};
  std::ignore = HttpListener(std::make_unique<httplib::Server>(), address, true, "", "");
  const Client plain = ServeWith(std::make_shared<Interceptor>(), {.metrics_address = address.ToString()});
  plain.Await(plain.Start(kNested, 0, Here()));
  EXPECT_THAT(httplib::Client(address.host, address.port).Get("/metrics")->body,
              HasSubstr(R"(swarmflow_activity_seconds_count{type="Tenant"})"));
  EXPECT_THAT(MessageOf([&] {
                Worker(client, {.task_queue = id, .metrics_address = "0.0.0.0:0"}).Run(std::stop_token());
              }),
              HasSubstr("add public_metrics"));
}

INSTANTIATE_TEST_SUITE_P(All, SdkInterceptors, kOnServer, ModeName);

}  // namespace
}  // namespace swarmflow::test
