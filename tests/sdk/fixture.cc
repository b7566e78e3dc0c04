#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

Task<std::string> Waiter(WorkflowContext& context) {
  std::string word = co_await context.Receive(kEnd);
  if (word == "fail") throw ApplicationError({.type = "Told", .message = "it was told to"});
  co_return word;
}

}  // namespace

std::string ModeName(const ::testing::TestParamInfo<Mode>& mode) {
  return std::array{"Cached", "FullReplay", "Environment"}.at(std::to_underlying(mode.param));
}

SdkFixture::SdkFixture()
    : environment(GetParam() != Mode::kEnvironment
                      ? nullptr
                      : std::make_unique<TestEnvironment>(
                            TestOptions{.task_queues = {id}, .cached_runs = 0, .throw_on_bugs = false})),
      client(environment ? environment->GetClient() : SharedCluster().MakeClient()) {}

void SdkFixture::Serve(const std::function<void(Registry&)>& register_all) {
  if (environment) {
    register_all(*environment);
    return;
  }
  worker.reset();
  worker.emplace(
      client,
      WorkerOptions{
          .task_queue = id, .cached_runs = GetParam() == Mode::kCached ? 100U : 0U, .shutdown_grace = {}},
      register_all);
}

void SdkFixture::Deploy(PlayCode code, const std::function<void(Registry&)>& register_more) {
  Serve([&](Registry& each) {
    if (code != nullptr) each.Register(kPlay, code);
    each.Register(kWaiter, Waiter);
    each.Register(kEcho, [](ActivityContext&, std::string text) { return text; });
    each.Register(kHold, [this](ActivityContext& context) {
      context.CompleteLater();
      const std::scoped_lock lock(mutex_);
      tokens_.push_back(context.Token());
      return "ignored";
    });
    if (register_more) register_more(each);
  });
}

void SdkFixture::Eventually(const std::function<bool()>& condition, std::source_location where) {
  WaitUntil(
      [&] {
        if (condition()) return true;
        if (environment) environment->Skip(250ms);
        return false;
      },
      1min, where);
}

void SdkFixture::AwaitObstacle(const std::string& words) {
  Eventually([&] { return ::testing::Matches(Contains(HasSubstr(words)))(client.Describe(id).obstacles); });
}

void SdkFixture::AwaitEvent(const std::string& type, const std::string& workflow_id) {
  Eventually([&] {
    return std::ranges::contains(EventTypes(client, workflow_id.empty() ? id : workflow_id), type);
  });
}

void SdkFixture::AwaitStatus(const std::string& workflow_id, RunStatus status) {
  Eventually([&] { return client.Count({.statuses = {status}, .workflow_id = workflow_id}) > 0; });
}

std::string SdkFixture::NextToken() {
  Eventually([&] {
    const std::scoped_lock lock(mutex_);
    return !tokens_.empty();
  });
  const std::scoped_lock lock(mutex_);
  std::string token = std::move(tokens_.front());
  tokens_.pop_front();
  return token;
}

std::int64_t SdkFixture::EventId(const std::string& type, int which) const {
  std::vector<HistoryEvent> events = client.History(id);
  std::erase_if(events, [&](const HistoryEvent& event) { return event.type != type; });
  return events.at(which).id;
}

std::optional<RpcError::Code> RefusalOf(const std::function<void()>& call) {
  try {
    call();
  } catch (const RpcError& error) {
    return error.GetCode();
  }
  return std::nullopt;
}

}  // namespace swarmflow::test
