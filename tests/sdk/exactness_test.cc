// A value arrives as it was sent, or is refused by name.
#include "swarmflow/cleanup.h"
#include "swarmflow/v1/stage.pb.h"
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

enum class Answer : std::uint8_t { kReject, kApprove };
NLOHMANN_JSON_SERIALIZE_ENUM(Answer, {{Answer::kReject, "reject"}, {Answer::kApprove, "approve"}})  // NOLINT

struct Order {
  int count = 0;
  unsigned cents = 0;
  float weight = 0;
  bool approved = false;
  Answer answer = Answer::kReject;
  std::optional<std::int16_t> floor;
  std::vector<std::uint8_t> sizes;
  std::array<int, 2> place{};
  std::set<int> lots;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Order, count, cents, weight, approved, answer, floor, sizes,
                                                place, lots)

// It reads several spellings, and writes one.
struct Colour {
  bool is_red = false;
};
void to_json(nlohmann::json& json, const Colour& colour) {  // NOLINT(readability-identifier-naming)
  json = colour.is_red ? "red" : "other";
}
void from_json(const nlohmann::json& json, Colour& colour) {  // NOLINT(readability-identifier-naming)
  colour.is_red = json == "red" || json == "RED";
}

template <class T>
std::string RefusalToRead(const std::string& json, bool handwritten = false) {
  try {
    Decode<T>({.data = json, .handwritten = handwritten});
    return "";
  } catch (const DecodeError& error) {
    return error.what();
  }
}

TEST(Payloads, AValueThatItsTypeWouldChangeIsRefusedByName) {
  for (const auto& [json, words] : std::vector<std::pair<std::string, std::string>>{
           {R"({"count": 3.7})", "the field count is 3.7, which its type would read as 3"},
           {R"({"count": 1099511627776})", "count is 1099511627776"},
           {R"({"count": 2147483648})", "count is 2147483648"},
           {R"({"count": 1e20})", "count is 1e+20"},
           {R"({"count": true})", "count is true"},
           {R"({"cents": -1})", "cents is -1"},
           {R"({"weight": 1e300})", "read as infinity"},
           {R"({"weight": 16777217})", "weight is 16777217"},
           {R"({"answer": "aprove"})", R"(answer is "aprove", which its type would read as "reject")"},
           {R"({"answer": 1})", "answer is 1"},
           {R"({"floor": 40000})", "floor is 40000"},
           {R"({"sizes": [1, 256]})", "sizes/1 is 256"},
           {R"({"place": [1, 2, 3]})", "place has 3 items"},
           {R"({"count": 25000000000000000001})", "25000000000000000001 does not fit"}})
    EXPECT_THAT(RefusalToRead<Order>(json), HasSubstr(words)) << json;
  EXPECT_THAT(RefusalToRead<std::int64_t>("18446744073709551615"), HasSubstr("the value is"));
  EXPECT_THAT(RefusalToRead<std::uint64_t>("-1"), HasSubstr("the value is -1"));
  EXPECT_THAT(RefusalToRead<double>("9007199254740993"), HasSubstr("9007199254740993"));
  EXPECT_THAT(RefusalToRead<Colour>(R"("rde")"), HasSubstr("rde"));
}

TEST(Payloads, WhatArrivesWholeIsTakenHoweverItIsWritten) {
  for (const char* json : {"{}", R"({"count": 3.0, "weight": 0.1, "answer": "approve", "floor": null})",
                           R"({"lots": [256, 0, 0, 7]})", R"({"count": -2147483648, "cents": 4294967295})"})
    EXPECT_EQ(RefusalToRead<Order>(json, /*handwritten=*/true), "") << json;
  EXPECT_EQ(RefusalToRead<Colour>(R"("RED")"), "");
  EXPECT_EQ(Decode<Order>(Encode(Order{.floor = -3})).floor, -3);
  EXPECT_EQ(Decode<std::optional<int>>(Encode(std::optional<int>())), std::nullopt);
  EXPECT_EQ(Decode<std::uint64_t>(Encode(UINT64_MAX)), UINT64_MAX);
}

TEST(Payloads, ProgramsMayAddFieldsAndPeopleMayNotMisspellThem) {
  EXPECT_EQ(RefusalToRead<Order>(R"({"aproved": true})"), "");
  EXPECT_EQ(RefusalToRead<Order>(R"({"aproved": true})", /*handwritten=*/true),
            "the field aproved is not known; did you mean approved?");
}

TEST(Payloads, WhatJsonCannotHoldIsRefusedByName) {
  EXPECT_THAT(MessageOf<EncodeError>([] { Encode(Order{.weight = NAN}); }),
              HasSubstr("the field weight is nan"));
  EXPECT_THAT(MessageOf<EncodeError>([] { Encode(std::vector<std::string>{"", "\xff"}); }),
              HasSubstr("the field 1 is not UTF-8"));
}

class SdkExactness : public SdkFixture {};

TEST_P(SdkExactness, AResultThatCannotBeSentFailsItsActivityOnce) {
  static constexpr Activity<double()> kScore{"Score"};
  static constexpr Activity<std::string()> kName{"Name"};
  static constexpr Activity<v1::Notice()> kNotice{"Notice"};
  static std::atomic<int> effects;
  effects = 0;
  Deploy(
      [](WorkflowContext& context) -> Task<std::string> {
        const std::array all = {WhenAll(context.Execute(kScore, AnHour())),
                                WhenAll(context.Execute(kName, AnHour())),
                                WhenAll(context.Execute(kNotice, AnHour()))};
        std::string types;
        for (const Future<void>& each : all) types += (co_await Try(each)).error().cause->type + ' ';
        co_return types;
      },
      [](Registry& registry) {
        registry.Register(kScore, [](ActivityContext&) { return ++effects * HUGE_VAL; });
        registry.Register(kName, [](ActivityContext&) { return std::string(++effects, '\xff'); });
        registry.Register(kNotice, [](ActivityContext&) {
          v1::Notice notice;
          notice.set_text(std::string(++effects, '\xff'));
          return notice;
        });
      });
  const auto run = Start(kPlay);
  AwaitStatus(id, RunStatus::kCompleted);  // Unlike Await, it gives up on a run that is stuck.
  EXPECT_EQ(client.Await(run), "UnencodableResult UnencodableResult UnencodableResult ");
  EXPECT_EQ(effects, 3);
}

TEST_P(SdkExactness, ADroppedSignalShowsInDescribe) {
  static constexpr Signal<Order> kOrder{"order"};
  const auto run = Begin([](WorkflowContext& context) -> Task<std::string> {
    co_return std::to_string((co_await context.Receive(kOrder)).count);
  });
  client.Send(id, Signal<Payload>{"order"}, {.data = R"({"aproved": true})", .handwritten = true});
  client.Send(id, Signal<int>{"odrer"}, 1);
  client.Send(id, kOrder, {.count = 2});
  EXPECT_EQ(client.Await(run), "2");
  EXPECT_THAT(
      client.Describe(id).dropped,
      ElementsAre(HasSubstr("signal 'order': the field aproved is not known"), HasSubstr("signal 'odrer'")));
  EXPECT_TRUE(client.Describe(id).memo.empty());
}

INSTANTIATE_TEST_SUITE_P(Modes, SdkExactness, kEverywhere, ModeName);

}  // namespace
}  // namespace swarmflow::test
