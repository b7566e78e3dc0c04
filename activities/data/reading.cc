#include "activities/data/reading.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "activities/data/tokenizers/unicode.h"
#include "activities/storage/errors.h"
#include "common/json.h"
#include "common/text.h"

namespace swarmflow::training {
namespace {

constexpr std::int64_t kPieceBytes = 1 << 20;
// These limits bound what must be held whole in memory: a line of JSON, and text that a BPE cannot split.
constexpr std::size_t kMaxLineBytes = 64 << 20;
constexpr std::size_t kMaxUncutBytes = 8 << 20;

// Hands over each file's bytes, piece by piece, and reports the progress.
class Pieces {
 public:
  explicit Pieces(const Reading& reading) : reading_(reading) {
    for (const Source& source : reading.sources) total_ += source.layout.count * source.layout.width;
  }

  void Each(const Source& source, const std::function<void(std::string_view)>& take) {
    const std::unique_ptr<Ranges> file = OpenData(source.path);
    for (std::int64_t at = source.layout.offset; at < source.size; at += kPieceBytes) {
      if (file->Size() != source.size || file->Touched())
        throw InputError("the data file {} has changed while it was read; try again when it is whole",
                         source.path.string());
      const std::string piece = file->Scan(at, std::min(kPieceBytes, source.size - at));
      take(piece);
      done_ += std::ssize(piece);
      if (reading_.progress) reading_.progress(done_, total_);
    }
  }

 private:
  const Reading& reading_;
  std::int64_t done_ = 0;
  std::int64_t total_ = 0;
};

// Takes the text of documents, each in one part or several.
struct TextSink {
  bool takes_any_bytes = false;
  std::function<std::size_t(std::string_view)> safe_cut;
  std::function<void(std::string_view)> take;  // May throw UnknownText.
  std::function<void()> end_document;          // Empty if a line break ends a document.
};

class DocumentReader {
 public:
  DocumentReader(const Reading& reading, TextSink sink)
      : reading_(reading), sink_(std::move(sink)), pieces_(reading) {}

  std::int64_t ReadAll() {
    for (const Source& source : reading_.sources) {
      source_ = &source;
      line_ = 1;
      byte_ = source.layout.offset;
      if (source.format == DataFormat::kText) {
        ReadText();
      } else {
        ReadLines();
      }
    }
    return documents_;
  }

 private:
  // `before` is the file's text from the current place up to the fault.
  [[noreturn]] void Refuse(std::string_view before, const std::string& complaint) const {
    throw InputError("{}, line {} (byte {}): {}", source_->path.string(),
                     line_ + std::ranges::count(before, '\n'), byte_ + std::ssize(before), complaint);
  }

  void Pass(std::string_view bytes) {
    line_ += std::ranges::count(bytes, '\n');
    byte_ += std::ssize(bytes);
  }

  void Guarded(std::string_view text, const std::function<void()>& encode) const {
    try {
      encode();
    } catch (const UnknownText& unknown) {
      const bool in_file = source_->format == DataFormat::kText && text.contains(unknown.bytes);
      Refuse(text.substr(0, in_file ? text.find(unknown.bytes) : 0),
             std::format("the tokenizer has no token for {:?}; remove it, or use another tokenizer",
                         unknown.bytes));
    }
  }

  void EndDocument(std::string last_part) {
    const bool several = reading_.sources.size() > 1 || source_->format == DataFormat::kJsonl;
    if (several && !sink_.end_document && !last_part.ends_with('\n')) last_part += '\n';
    Guarded(last_part, [&] { sink_.take(last_part); });
    if (several && sink_.end_document) sink_.end_document();
    ++documents_;
  }

  void ExpectUtf8(std::string_view text) const {
    if (const std::size_t good = sink_.takes_any_bytes ? text.size() : Utf8Length(text); good < text.size())
      Refuse(
          text.substr(0, good),
          "this is not UTF-8; convert the file, as with iconv -f latin1 -t UTF-8, or use the byte tokenizer");
  }

  void ReadText() {
    std::string held;
    pieces_.Each(*source_, [&](std::string_view piece) {
      held += piece;
      // Hold back the last character: it may be incomplete, and ending the document needs it.
      const std::string_view whole = std::string_view(held).substr(0, CharacterStart(held, held.size() - 1));
      ExpectUtf8(whole);
      std::size_t cut = 0;
      Guarded(whole, [&] {
        cut = sink_.safe_cut(whole);
        if (cut > 0) sink_.take(whole.substr(0, cut));
      });
      Pass(whole.substr(0, cut));
      held.erase(0, cut);
      if (held.size() > kMaxUncutBytes)
        Refuse("", "8 MiB follow without a space or line break to cut at; add some, or use JSON Lines");
    });
    ExpectUtf8(held);
    if (!held.empty()) EndDocument(std::move(held));
  }

  void ReadLines() {
    std::string line;
    pieces_.Each(*source_, [&](std::string_view piece) {
      while (!piece.empty()) {
        const std::string_view part = piece.substr(0, std::min(piece.find('\n'), piece.size() - 1) + 1);
        piece.remove_prefix(part.size());
        line += part;
        if (line.size() > kMaxLineBytes) Refuse("", "the line is longer than 64 MiB; split its document");
        if (line.ends_with('\n')) ReadLine(std::exchange(line, {}));
      }
    });
    ReadLine(line);
  }

  void ReadLine(std::string_view line) {
    if (!absl::StripAsciiWhitespace(line).empty()) {
      if (std::string text = FieldOf(line); !text.empty()) EndDocument(std::move(text));
    }
    Pass(line);
  }

  [[nodiscard]] std::string FieldOf(std::string_view line) const {
    if (absl::StripAsciiWhitespace(line).starts_with('['))
      Refuse("",
             "each line must be a JSON object, and this begins an array; `jq -c '.[]'` writes an array's "
             "objects as lines");
    nlohmann::json object;
    try {
      object = ReadJson(line);
    } catch (const std::invalid_argument& error) {
      Refuse("", std::format("each line must be one JSON object, and this is not ({}); mend or remove it. If "
                             "the file is plain text, set data.format to text",
                             error.what()));
    }
    if (!object.is_object())
      Refuse("", std::format("each line must be a JSON object, and this is of type {}", object.type_name()));
    const auto found = object.find(reading_.field);
    if (found != object.end() && found->is_string()) return std::move(found->get_ref<std::string&>());
    std::vector<std::string> names;
    for (const auto& [name, value] : object.items()) {
      if (value.is_string()) names.push_back(name);
    }
    Refuse("",
           std::format("there is no text in the field {:?}; mend the line, or set data.field to one of [{}]",
                       reading_.field, Abbreviate(absl::StrJoin(names, ", "), 200)));
  }

  const Reading& reading_;
  const TextSink sink_;
  Pieces pieces_;
  const Source* source_ = nullptr;
  std::int64_t line_ = 0;
  std::int64_t byte_ = 0;
  std::int64_t documents_ = 0;
};

void ReadTokenFiles(const Reading& reading, std::int64_t vocab,
                    const std::function<void(std::span<const TokenId>)>& take) {
  Pieces pieces(reading);
  for (const Source& source : reading.sources) {
    const TokenLayout& layout = source.layout;
    std::int64_t index = 0;
    pieces.Each(source, [&](std::string_view piece) {
      std::vector<TokenId> ids(piece.size() / layout.width);
      for (std::int64_t i = 0; i < std::ssize(ids); ++i, ++index) {
        const std::uint64_t id = IdAt(piece, i, layout.width);
        if (std::cmp_greater_equal(id, vocab))
          RefuseId(source.path, id, index, layout.offset + (index * layout.width), vocab);
        ids[i] = static_cast<TokenId>(id);
      }
      take(ids);
    });
  }
}

}  // namespace

void RefuseId(const std::string& file, std::uint64_t id, std::int64_t index, std::int64_t byte,
              std::int64_t vocab) {
  if (std::cmp_greater_equal(id, Tokenizer::kMaxSize))
    throw InputError(
        "the data file {} has the id {} at token {} (byte {}), which no vocabulary holds; the file is "
        "damaged, or has negative ids",
        file, static_cast<std::int64_t>(id), index, byte);
  throw InputError(
      "the data file {} has the id {} at token {} (byte {}), and model.vocab is {}; raise it to the size of "
      "the data's vocabulary",
      file, id, index, byte, vocab);
}

std::int64_t Reading::Tokens(Tokenizer& tokenizer, std::int64_t vocab,
                             const std::function<void(std::span<const TokenId>)>& take) const {
  if (sources.front().format == DataFormat::kTokens) {
    ReadTokenFiles(*this, vocab, take);
    return std::ssize(sources);
  }
  if (tokenizer.Size() > vocab)
    throw InputError("the tokenizer has {} tokens, and model.vocab is {}; set it to {}", tokenizer.Size(),
                     vocab, tokenizer.Size());
  std::vector<TokenId> ids;
  TextSink sink{tokenizer.TakesAnyBytes(), [&](std::string_view text) { return tokenizer.SafeCut(text); },
                [&](std::string_view text) {
                  ids.clear();
                  tokenizer.Encode(text, ids);
                  take(ids);
                }};
  if (const std::optional<TokenId> end = tokenizer.EndOfText())
    sink.end_document = [&take, end] { take(std::array{*end}); };
  return DocumentReader(*this, sink).ReadAll();
}

void Reading::Characters(std::set<char32_t>& characters) const {
  std::vector<bool> seen(0x110000);
  const auto note = [&](std::string_view text) {
    while (const std::optional<char32_t> character = TakeCharacter(text)) {
      if (!seen[*character]) characters.insert(*character);
      seen[*character] = true;
    }
  };
  DocumentReader(*this, {.safe_cut = [](std::string_view text) { return text.size(); }, .take = note})
      .ReadAll();
}

}  // namespace swarmflow::training
