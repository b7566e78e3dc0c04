#include "swarmflow/payload.h"

#include <array>
#include <cmath>
#include <format>
#include <ranges>
#include <set>

#include "common/json.h"
#include "common/text.h"
#include "swarmflow/task.h"
#include "worker_sdk/client/codec.h"

namespace swarmflow::internal {
namespace {

using Json = nlohmann::json;
using Pointer = Json::json_pointer;

std::string NameOf(const Pointer& place) {
  return place.empty() ? "the value" : "the field " + Abbreviate(ValidUtf8(place.to_string().substr(1)), 200);
}

std::string Show(const Json& value, std::size_t most = 80) {
  return Abbreviate(value.dump(-1, ' ', false, Json::error_handler_t::replace), most);
}

// The first value in `json` that `test` picks.
std::optional<Pointer> FindValue(const Json& json, bool (*test)(const Json&)) {
  if (!json.is_structured()) return test(json) ? std::optional(Pointer()) : std::nullopt;
  for (const auto& item : json.items()) {
    if (const std::optional<Pointer> inner = FindValue(item.value(), test))
      return Pointer() / item.key() / *inner;
  }
  return std::nullopt;
}

// A long double holds every 64-bit integer and every double exactly.
long double NumberIn(const Json& number) {
  return number.is_number_float()      ? static_cast<long double>(number.get<double>())
         : number.is_number_unsigned() ? static_cast<long double>(number.get<std::uint64_t>())
                                       : static_cast<long double>(number.get<std::int64_t>());
}

// Whether `kept` is what a cast makes of a number that does not fit. Any other difference is the type's own
// doing, and so is the rounding of a fraction to `float`.
bool IsLossyCast(const Json& sent, const Json& kept) {
  const long double before = NumberIn(sent);
  const long double after = NumberIn(kept);
  if (before == after) return false;
  if (kept.is_number_float()) {
    const bool rounded = after == static_cast<double>(before) || after == static_cast<float>(before);
    return rounded && (!sent.is_number_float() || after == 0 || std::isinf(after));
  }
  if (sent.is_number_float() && (before != std::trunc(before) || before < 0 || before > INT32_MAX))
    return true;
  return std::ranges::any_of(std::array{0x1p8L, 0x1p16L, 0x1p32L, 0x1p64L}, [&](long double range) {
    const bool in_range = after >= -range / 2 && after < range;
    const bool fitted =
        after < 0 ? before >= -range / 2 && before < range / 2 : before >= 0 && before < range;
    return in_range && !fitted && std::fmod(before - after, range) == 0;
  });
}

// nlohmann/json casts numbers, takes an enum's first value for an unknown name, and skips unknown keys.
// Users' types have conversions of their own, so the only way to see that is to compare a value with its
// round trip.
struct Comparison {
  // Describes the first value of `sent` that the round trip has lost or changed, if any.
  std::optional<std::string> Loss(const Json& sent, const Json& kept, const Pointer& place) {
    if (sent.is_object() && kept.is_object()) return LossInObject(sent, kept, place);
    if (sent.is_array() && kept.is_array()) return LossInArray(sent, kept, place);
    const bool lost = sent.is_number() && kept.is_number() ? IsLossyCast(sent, kept)
                      : sent.is_boolean() && kept.is_number()
                          ? true
                          : sent != kept && !sent.is_structured() && !sent.is_null() && IsIgnored(place);
    if (!lost) return std::nullopt;
    return std::format("{} is {}, which its type would read as {}", NameOf(place), Show(sent),
                       kept.is_number_float() && std::isinf(kept.get<double>()) ? "infinity" : Show(kept));
  }

  std::optional<std::string> LossInObject(const Json& sent, const Json& kept, const Pointer& place) {
    for (const auto& [key, value] : sent.items()) {
      if (const auto found = kept.find(key); found != kept.end()) {
        if (value.is_primitive() && value.type() == found->type() && value == *found) continue;
        if (auto loss = Loss(value, *found, place / key)) return loss;
      } else if (handwritten && IsIgnored(place / key)) {
        std::vector<std::string> known;
        for (const auto& item : kept.items()) known.push_back(item.key());
        return std::format(
            "{} is not known{}", NameOf(place / key),
            known.empty() ? "" : std::format("; did you mean {}?", Nearest(Abbreviate(key, 100), known)));
      }
    }
    return std::nullopt;
  }

  std::optional<std::string> LossInArray(const Json& sent, const Json& kept, const Pointer& place) {
    std::optional<std::string> loss;
    for (std::size_t i = 0; !loss && i < std::min(sent.size(), kept.size()); ++i) {
      if (sent[i].is_structured() || sent[i].type() != kept[i].type() || sent[i] != kept[i])
        loss = Loss(sent[i], kept[i], place / i);
    }
    if (!loss && sent.size() > kept.size() && std::equal(kept.begin(), kept.end(), sent.begin()))
      loss = std::format("{} has {} items, and its type holds {}", NameOf(place), sent.size(), kept.size());
    if (!loss) return loss;
    // A set puts its items in order, and drops repeats.
    const auto texts = kept | std::views::transform([](const Json& item) { return Show(item, SIZE_MAX); }) |
                       std::ranges::to<std::set>();
    const bool all_there =
        std::ranges::all_of(sent, [&](const Json& item) { return texts.contains(Show(item, SIZE_MAX)); });
    return all_there ? std::nullopt : loss;
  }

  // Whether the type ignores the value at `place`, which is so if nonsense there decodes to the same result.
  // If not, the type has understood the value, and only writes it in another way.
  bool IsIgnored(const Pointer& place) {
    if (--probes_left < 0) return false;
    Json probe = whole_sent;
    probe[place] = "\x01 no such value";
    try {
      return round_trip(probe) == whole_kept;
    } catch (const std::exception&) {
      return false;
    }
  }

  const Json& whole_sent;
  const Json& whole_kept;
  bool handwritten;
  const RoundTrip& round_trip;
  int probes_left = 32;  // Limited, because each probe decodes the whole value again.
};

}  // namespace

void ExpectPlain(const Payload& payload) {
  if (const auto codec = payload.metadata.find(kCodecKey); codec != payload.metadata.end())
    throw CodecError(std::format(
        "the payload was written through codec '{}'; give that to ClientOptions::codec", codec->second));
}

void ExpectEncoding(const Payload& payload, Payload::Encoding expected) {
  if (payload.encoding == expected) return;
  constexpr std::array kNames = {"JSON", "Protobuf", "bytes"};
  const auto name = [&](Payload::Encoding encoding) {
    const auto index = static_cast<std::size_t>(encoding);
    return index < kNames.size() ? kNames[index] : "an unknown encoding";
  };
  throw DecodeError(
      std::format("the payload is in {}, and not in {}", name(payload.encoding), name(expected)));
}

nlohmann::json ParseJson(const Payload& payload) {
  ExpectEncoding(payload, Payload::Encoding::kJson);
  if (payload.data.empty()) return nullptr;
  try {
    Json value = ReadJson(payload.data);
    if (const auto digits = FindHugeInteger(payload.data); digits && Strict())
      throw DecodeError(std::format("the integer {} does not fit in 64 bits; send it as a string", *digits));
    return value;
  } catch (const std::invalid_argument& error) {
    throw DecodeError(std::format("the payload is not JSON: {}", error.what()));
  }
}

std::string DumpJson(const Json& value) {
  const auto not_finite = [](const Json& each) {
    return each.is_number_float() && !std::isfinite(each.get<double>());
  };
  if (const auto place = FindValue(value, not_finite); place && Strict()) {
    throw EncodeError(
        std::format("{} is {}, which JSON cannot hold; send a std::optional, or a Protobuf message",
                    NameOf(*place), value[*place].get<double>()));
  }
  try {
    return value.dump();
  } catch (const Json::type_error&) {
    const auto place = FindValue(value, [](const Json& each) {
      return each.is_string() && ValidUtf8(each.get<std::string>()) != each.get<std::string>();
    });
    throw EncodeError(std::format("{} is not UTF-8; send it as Bytes", place ? NameOf(*place) : "a key"));
  }
}

void ExpectExact(const Json& sent, const Json& kept, bool handwritten, const RoundTrip& round_trip) {
  if (const auto loss = Comparison{sent, kept, handwritten, round_trip}.Loss(sent, kept, Pointer());
      loss && Strict())
    throw DecodeError(*loss);
}

}  // namespace swarmflow::internal
