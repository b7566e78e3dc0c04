// Traces through opentelemetry-cpp. Only a program that includes this header links opentelemetry-cpp::trace.
#pragma once

#include <opentelemetry/context/runtime_context.h>
#include <opentelemetry/sdk/trace/random_id_generator.h>
#include <opentelemetry/sdk/trace/samplers/always_on.h>
#include <opentelemetry/sdk/trace/samplers/parent.h>
#include <opentelemetry/sdk/trace/tracer_provider.h>
#include <opentelemetry/trace/propagation/http_trace_context.h>

#include <array>

#include "swarmflow/interceptor.h"

namespace swarmflow {
namespace internal {

namespace otel = opentelemetry;

class HeaderCarrier final : public otel::context::propagation::TextMapCarrier {
 public:
  explicit HeaderCarrier(Headers& headers) : headers_(headers) {}

  [[nodiscard]] otel::nostd::string_view Get(otel::nostd::string_view key) const noexcept override {
    const auto found = headers_.find(std::string(key));
    return found == headers_.end() ? otel::nostd::string_view("") : otel::nostd::string_view(found->second);
  }
  void Set(otel::nostd::string_view key, otel::nostd::string_view value) noexcept override {
    headers_[std::string(key)] = std::string(value);
  }

 private:
  Headers& headers_;
};

inline otel::trace::SpanContext ReadSpan(Headers headers) {
  otel::context::Context empty;
  return otel::trace::GetSpan(
             otel::trace::propagation::HttpTraceContext().Extract(HeaderCarrier(headers), empty))
      ->GetContext();
}

inline void WriteSpan(const otel::trace::SpanContext& span, Headers& headers) {
  HeaderCarrier carrier(headers);
  otel::context::Context empty;
  otel::trace::propagation::HttpTraceContext().Inject(
      carrier, otel::trace::SetSpan(
                   empty, otel::nostd::shared_ptr<otel::trace::Span>(new otel::trace::DefaultSpan(span))));
}

// A run's span is exported when the run ends, perhaps by another process. So its id follows from the run's,
// and activities can name it as their parent beforehand. So does the id of its trace, if nobody traced its
// start.
inline otel::trace::SpanContext SpanOfRun(std::string run_id, const Headers& headers) {
  std::erase(run_id, '-');
  using Parser = otel::trace::propagation::HttpTraceContext;
  const otel::trace::SpanId span_id = Parser::SpanIdFromHex(run_id.substr(run_id.size() / 2));
  const otel::trace::SpanContext start = ReadSpan(headers);
  if (start.IsValid())
    return {start.trace_id(), span_id, start.trace_flags(), /*is_remote=*/true, start.trace_state()};
  return {Parser::TraceIdFromHex(run_id), span_id,
          otel::trace::TraceFlags(otel::trace::TraceFlags::kIsSampled), /*is_remote=*/true};
}

// Makes random ids, except while this thread has set `chosen`.
class SpanIds final : public otel::sdk::trace::RandomIdGenerator {
 public:
  otel::trace::SpanId GenerateSpanId() noexcept override {
    return chosen != nullptr ? chosen->span_id() : RandomIdGenerator::GenerateSpanId();
  }
  otel::trace::TraceId GenerateTraceId() noexcept override {
    return chosen != nullptr ? chosen->trace_id() : RandomIdGenerator::GenerateTraceId();
  }

  static inline thread_local const otel::trace::SpanContext* chosen = nullptr;
};

}  // namespace internal

// Makes one trace of a client's call, the runs that it starts, their children and their activities. Each has
// one span, however often a workflow is replayed. A client's call joins the span that is current, and an
// activity's span is current while its code runs.
class TracingInterceptor final : public Interceptor {
 public:
  explicit TracingInterceptor(std::unique_ptr<opentelemetry::sdk::trace::SpanProcessor> processor,
                              const opentelemetry::sdk::resource::Resource& resource =
                                  opentelemetry::sdk::resource::Resource::Create({}))
      : provider_(std::move(processor), resource,
                  std::make_unique<opentelemetry::sdk::trace::ParentBasedSampler>(
                      std::make_shared<opentelemetry::sdk::trace::AlwaysOnSampler>()),
                  std::make_unique<internal::SpanIds>()),
        tracer_(provider_.GetTracer("swarmflow")) {}

  void AroundClientCall(CallInfo& call, const Next& next) override {
    constexpr std::array kVerbs = {"StartWorkflow:", "SignalWorkflow:", "QueryWorkflow:", "UpdateWorkflow:"};
    opentelemetry::trace::StartSpanOptions options;
    options.kind = opentelemetry::trace::SpanKind::kClient;
    const Span span = tracer_->StartSpan(kVerbs.at(static_cast<std::size_t>(call.kind)) + call.name,
                                         {{kWorkflowId, call.workflow_id}}, options);
    internal::WriteSpan(span->GetContext(), call.headers);
    RunWithin(span, next);
  }

  void AroundActivity(const ActivityContext& context, const Next& next) override {
    const ActivityInfo& info = context.Info();
    opentelemetry::trace::StartSpanOptions options;
    options.kind = opentelemetry::trace::SpanKind::kConsumer;
    options.parent = internal::SpanOfRun(info.run_id, info.headers);
    RunWithin(
        tracer_->StartSpan(
            "RunActivity:" + info.activity_type,
            {{kWorkflowId, info.workflow_id}, {kRunId, info.run_id}, {"swarmflow.attempt", info.attempt}},
            options),
        next);
  }

  void OnWorkflowCall(const WorkflowInfo& workflow, CallInfo& call) override {
    if (call.kind != CallInfo::Kind::kActivity)
      internal::WriteSpan(internal::SpanOfRun(workflow.run_id, workflow.headers), call.headers);
  }

  void OnRunEnd(const WorkflowInfo& workflow, const RunEnd& end) override {
    opentelemetry::trace::StartSpanOptions options;
    options.kind = opentelemetry::trace::SpanKind::kServer;
    options.parent = internal::ReadSpan(workflow.headers);
    options.start_system_time = std::chrono::system_clock::time_point(end.start_time);
    options.start_steady_time =
        std::chrono::steady_clock::now() - (std::chrono::system_clock::now() - end.start_time);
    const opentelemetry::trace::SpanContext ids = internal::SpanOfRun(workflow.run_id, workflow.headers);
    internal::SpanIds::chosen = &ids;
    const Span span =
        tracer_->StartSpan("RunWorkflow:" + workflow.workflow_type,
                           {{kWorkflowId, workflow.workflow_id}, {kRunId, workflow.run_id}}, options);
    internal::SpanIds::chosen = nullptr;
    span->SetAttribute("swarmflow.status", std::string(ToString(end.status)));
    if (end.failure) span->SetStatus(opentelemetry::trace::StatusCode::kError, end.failure->message);
    span->End();
  }

 private:
  using Span = opentelemetry::nostd::shared_ptr<opentelemetry::trace::Span>;
  static constexpr const char* kWorkflowId = "swarmflow.workflow_id";
  static constexpr const char* kRunId = "swarmflow.run_id";

  // The span ends when its last pointer goes.
  static void RunWithin(const Span& span, const Next& next) {
    const opentelemetry::trace::Scope current(span);
    try {
      next();
    } catch (const std::exception& error) {
      span->SetStatus(opentelemetry::trace::StatusCode::kError, error.what());
      throw;
    }
  }

  opentelemetry::sdk::trace::TracerProvider provider_;
  opentelemetry::nostd::shared_ptr<opentelemetry::trace::Tracer> tracer_;
};

}  // namespace swarmflow
