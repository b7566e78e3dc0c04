// Speaks gRPC to a real server with no SDK between, to do what the SDK never would.

#include "common/contracts/protocol.h"
#include "common/net/rpc.h"
#include "common/random.h"
#include "swarmflow/v1/api.grpc.pb.h"
#include "tests/support/support.h"

namespace swarmflow::test {
namespace {

using Stub = pb::Engine::Stub;

class RawStream {
 public:
  RawStream(const TestCluster& cluster, const pb::Hello& hello)
      : stub_(pb::Engine::NewStub(OpenChannel(Address::Parse(cluster.ServerAddress())))) {
    context_.set_deadline(std::chrono::system_clock::now() + 1min);
    stream_ = stub_->Work(&context_);
    pb::FromWorker message;
    *message.mutable_hello() = hello;
    stream_->Write(message);
  }
  ~RawStream() { context_.TryCancel(); }

  pb::Task NextTask() { return Next(*received_.mutable_tasks()); }
  pb::TaskToken NextCancellation() { return Next(*received_.mutable_cancellations()); }

  // Returns whether the report was accepted.
  bool Send(const pb::Report& report) {
    pb::FromWorker message;
    *message.add_reports() = report;
    while (!received_.has_welcome()) Read();
    stream_->Write(message);
    return Next(*received_.mutable_acknowledgements()).accepted();
  }

  grpc::Status AwaitEnd() {
    for (pb::ToWorker ignored; stream_->Read(&ignored);) {
    }
    return stream_->Finish();
  }

 private:
  void Read() {
    pb::ToWorker message;
    if (!stream_->Read(&message))
      throw std::runtime_error("the stream ended: " + stream_->Finish().error_message());
    received_.MergeFrom(message);
  }

  template <class T>
  T Next(google::protobuf::RepeatedPtrField<T>& items) {
    while (items.empty()) Read();
    T first = items.Get(0);
    items.DeleteSubrange(0, 1);
    return first;
  }

  std::unique_ptr<Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<pb::FromWorker, pb::ToWorker>> stream_;
  pb::ToWorker received_;
};

class Protocol : public ::testing::Test {
 protected:
  Protocol() {
    pb::Registration& registration = *hello.mutable_registration();
    registration.set_session(SystemRandom() | 1);
    registration.set_namespace_("default");
    registration.set_name("raw");
    registration.set_task_queue(id);
    registration.set_workflow_slots(1);
    registration.set_activity_slots(1);
  }

  template <class Request, class Response>
  std::pair<grpc::StatusCode, Response> Call(const TestCluster& cluster,
                                             grpc::Status (Stub::*method)(grpc::ClientContext*,
                                                                          const Request&, Response*),
                                             Request request) const {
    request.set_namespace_("default");
    if (request.workflow_id().empty()) request.set_workflow_id(id);
    grpc::ClientContext context;
    Response response;
    const auto stub = pb::Engine::NewStub(OpenChannel(Address::Parse(cluster.ServerAddress())));
    return {((*stub).*method)(&context, request, &response).error_code(), response};
  }

  [[nodiscard]] pb::StartWorkflowRequest StartRequest() const {
    pb::StartWorkflowRequest request;
    request.set_request_id("start");
    request.mutable_spec()->set_workflow_type("Raw");
    request.mutable_spec()->set_task_queue(id);
    return request;
  }

  // Starts a workflow, and answers its first task with activities that are allowed one attempt.
  void ScheduleActivities(const TestCluster& cluster, RawStream& stream, int count) const {
    ASSERT_EQ(Call(cluster, &Stub::StartWorkflow, StartRequest()).first, grpc::OK);
    pb::Report report;
    *report.mutable_token() = stream.NextTask().token();
    for (int seq = 1; seq <= count; ++seq) {
      pb::ActivityScheduled& request =
          *report.mutable_workflow()->add_commands()->mutable_activity_scheduled();
      request.set_seq(seq);
      request.set_activity_type("Work");
      request.set_start_to_close_ms(3'600'000);
      request.mutable_retry()->set_maximum_attempts(1);
    }
    ASSERT_TRUE(stream.Send(report));
  }

  static pb::Report Completion(const pb::TaskToken& token) {
    pb::Report report;
    *report.mutable_token() = token;
    report.mutable_result()->set_data("1");
    return report;
  }

  static void Restart(TestCluster& cluster) {
    cluster.Server().Stop(SIGKILL);
    cluster.AwaitWorkers();
  }

  const std::string id = UniqueName();
  pb::Hello hello;
};

TEST_F(Protocol, ARepeatedRequestGetsTheFirstAnswerAcrossClosingAndACrash) {
  TestCluster cluster;
  const std::string run_id = Call(cluster, &Stub::StartWorkflow, StartRequest()).second.run_id();
  pb::SignalWorkflowRequest signal;
  signal.set_request_id("signal");
  signal.mutable_signal()->set_name("name");
  pb::TerminateWorkflowRequest stop;
  stop.set_request_id("stop");
  {
    std::vector<std::jthread> at_once(8);
    for (std::jthread& caller : at_once) {
      caller = std::jthread([&] { EXPECT_EQ(Call(cluster, &Stub::SignalWorkflow, signal).first, grpc::OK); });
    }
  }
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(Call(cluster, &Stub::TerminateWorkflow, stop).second.run_id(), run_id);
    EXPECT_EQ(Call(cluster, &Stub::SignalWorkflow, signal).second.run_id(), run_id);
    EXPECT_EQ(Call(cluster, &Stub::StartWorkflow, StartRequest()).second.run_id(), run_id);
    Restart(cluster);
  }
  EXPECT_THAT(EventTypes(cluster.MakeClient(), id),
              ElementsAre("WorkflowStarted", "WorkflowSignaled", "WorkflowTerminated"));

  cluster.MakeClient().Start(Workflow<void()>{"Newer"}, {.id = id, .task_queue = id});
  const pb::RunReference repeated = Call(cluster, &Stub::StartWorkflow, StartRequest()).second;
  EXPECT_EQ(repeated.run_id(), run_id);
  EXPECT_TRUE(repeated.started());
}

TEST_F(Protocol, AfterACrashATaskThatNeverArrivedComesAgainAndAHeldOneDoesNot) {
  TestCluster cluster;
  pb::TaskToken first;
  {
    RawStream stream(cluster, hello);
    ScheduleActivities(cluster, stream, 2);
    first = stream.NextTask().token();
    Restart(cluster);
  }
  hello.set_resume(true);
  EXPECT_EQ(TaskKey(RawStream(cluster, hello).NextTask().token()), TaskKey(first));

  *hello.add_held() = first;
  RawStream stream(cluster, hello);
  EXPECT_TRUE(stream.Send(Completion(first)));
  EXPECT_TRUE(stream.Send(Completion(first)));
  const std::set<std::uint32_t> next = {stream.NextTask().token().seq(), stream.NextTask().token().seq()};
  EXPECT_THAT(next, ElementsAre(kWorkflowTaskSeq, 2));  // The second activity waited for the one slot.
  EXPECT_EQ(std::ranges::count(EventTypes(cluster.MakeClient(), id), "ActivityCompleted"), 1);
}

TEST_F(Protocol, ASilentWorkerLosesItsSessionAndItsLateResultIsRefused) {
  const TestCluster cluster("2");
  RawStream silent(cluster, hello);
  ScheduleActivities(cluster, silent, 1);
  const pb::TaskToken token = silent.NextTask().token();
  EXPECT_EQ(silent.AwaitEnd().error_code(), grpc::ABORTED);
  hello.set_resume(true);
  EXPECT_EQ(RawStream(cluster, hello).AwaitEnd().error_code(), grpc::ABORTED);

  hello.set_resume(false);
  hello.mutable_registration()->set_session(5);
  *hello.add_held() = token;
  RawStream next(cluster, hello);
  EXPECT_EQ(TaskKey(next.NextCancellation()), TaskKey(token));
  EXPECT_FALSE(next.Send(Completion(token)));
  const HistoryEvent last = cluster.MakeClient().History(id).back();
  EXPECT_EQ(last.attributes["failure"]["kind"], "WORKER_LOST");
}

TEST_F(Protocol, AClosedConnectionGivesUpItsWorkflowTaskBeforeItsActivities) {
  const TestCluster cluster;
  std::optional<RawStream> first(std::in_place, cluster, hello);
  ScheduleActivities(cluster, *first, 1);
  ASSERT_EQ(first->NextTask().token().seq(), 1);
  cluster.MakeClient().Send(id, Signal<int>{"wake"}, 1);
  const pb::TaskToken held = first->NextTask().token();
  hello.mutable_registration()->set_session(5);
  RawStream second(cluster, hello);
  EXPECT_FALSE(second.Send(Completion(held)));

  first.reset();
  const pb::Task again = second.NextTask();
  EXPECT_NE(TaskKey(again.token()), TaskKey(held));
  ASSERT_FALSE(again.workflow().events().empty());
  EXPECT_TRUE(again.workflow().events().rbegin()->has_workflow_signaled());
}

TEST_F(Protocol, WhatPostgresCouldNotStoreIsRefusedBeforeItGetsThere) {
  const TestCluster& cluster = SharedCluster();
  for (const std::string& bad : {std::string("a\0b", 3), std::string(1001, 'x')}) {
    pb::StartWorkflowRequest request = StartRequest();
    request.set_workflow_id(bad);
    EXPECT_EQ(Call(cluster, &Stub::StartWorkflow, request).first, grpc::INVALID_ARGUMENT);
    pb::TaskToken token;
    token.set_workflow_id(bad);
    EXPECT_FALSE(RawStream(cluster, hello).Send(Completion(token)));
  }
  pb::GetHistoryRequest history;
  history.set_run_id("'; --");
  EXPECT_EQ(Call(cluster, &Stub::GetHistory, history).first, grpc::INVALID_ARGUMENT);
  pb::StartWorkflowRequest large = StartRequest();
  large.mutable_spec()->mutable_input()->set_data(std::string((2 << 20) + 1, 'x'));
  EXPECT_EQ(Call(cluster, &Stub::StartWorkflow, large).first, grpc::INVALID_ARGUMENT);
  EXPECT_EQ(RawStream(cluster, {}).AwaitEnd().error_code(), grpc::INVALID_ARGUMENT);

  // As long as is allowed, and too random for PostgreSQL to compress.
  pb::StartWorkflowRequest longest = StartRequest();
  longest.set_workflow_id("'\"\\{,}");
  while (longest.workflow_id().size() < 1000)
    *longest.mutable_workflow_id() += static_cast<char>('!' + (SystemRandom() % 90));
  longest.set_request_id(longest.workflow_id().substr(745));
  EXPECT_EQ(Call(cluster, &Stub::StartWorkflow, longest).first, grpc::OK);
  EXPECT_EQ(cluster.MakeClient().List().runs.at(0).workflow_id, longest.workflow_id());
}

}  // namespace
}  // namespace swarmflow::test
