#include "common/text.h"

#include "common/json.h"
#include "common/net/address.h"
#include "tests/support/support.h"

namespace swarmflow::test {
namespace {

TEST(Text, ControlCharactersAndBrokenUtf8AreEscaped) {
  EXPECT_EQ(Printable("a\x1b[2J\n\x7f"), "a\\x1b[2J\\x0a\\x7f");
  EXPECT_EQ(Printable("\xc2\x9b caf\xc3\xa9\n", "\n"), "\\xc2\\x9b caf\xc3\xa9\n");
  EXPECT_EQ(ValidUtf8("\xc0\xaf \xed\xa0\x80 \xe2\x82"), "\\xc0\\xaf \\xed\\xa0\\x80 \\xe2\\x82");
  EXPECT_EQ(Abbreviate("caf\xc3\xa9s", 4), "caf...");
}

TEST(Text, NumbersAreReadable) {
  EXPECT_EQ(FormatCount(-123'456), "-123,456");
  EXPECT_EQ(FormatCount(1'234'567), "1,234,567");
  EXPECT_EQ(FormatBytes(1536 << 10), "1.5 MiB");
  EXPECT_EQ(FormatDuration(185s), "3m05s");
}

TEST(Addresses, OnlyAHostAndAPortAreAccepted) {
  EXPECT_EQ(Address::Parse(" LocalHost:80 ").ToString(), "localhost:80");
  EXPECT_TRUE(Address::Parse("[::1]:80").IsLoopback());
  EXPECT_TRUE(Address::Parse("127.9.9.9:80").IsLoopback());
  EXPECT_FALSE(Address::Parse("127.example.org:80").IsLoopback());
  for (const char* text :
       {"", "host", ":80", "host:", "host:65536", "host:8x", "http://host:80", "unix:/a:1"}) {
    EXPECT_THAT(MessageOf([&] { Address::Parse(text); }), HasSubstr("HOST:PORT")) << text;
  }
}

TEST(TypedJson, ReadsFilesAsPeopleSaveThem) {
  const nlohmann::json expected = {{"a", {1, 2}}, {"b", "x,] // \" ,}"}};
  const std::string text = "// note\r\n{\"a\": [1, 2, /* , */ ], \"b\": \"x,] // \\\" ,}\", // end\r\n}\r\n";
  EXPECT_EQ(ReadTypedJson(text), expected);
  EXPECT_EQ(ReadTypedJson("\xef\xbb\xbf" + text), expected);
  std::string wide = "\xff\xfe";
  for (const char letter : text) wide += {letter, '\0'};
  EXPECT_THAT(MessageOf<std::invalid_argument>([&] { ReadTypedJson(wide); }), HasSubstr("save it as UTF-8"));
}

TEST(TypedJson, RefusesWhatIsAmbiguousOrTooDeep) {
  EXPECT_THAT(MessageOf([] { ReadTypedJson(R"({"a": 1, "a": 2})"); }), HasSubstr("\"a\" is given twice"));
  EXPECT_THAT(MessageOf([] { ReadTypedJson("{\n\"a\" 1}"); }), HasSubstr("line 2"));
  EXPECT_THAT(MessageOf([] { ReadJson(std::string(100'000, '[')); }), HasSubstr("nests more than 200"));
}

}  // namespace
}  // namespace swarmflow::test
