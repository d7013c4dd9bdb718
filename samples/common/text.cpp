// The part of files.hpp that reads text. Only the programs that call it load ICU.

#include "common/files.hpp"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <algorithm>

namespace samples {
namespace {

constexpr std::size_t kMostTextBytes = std::size_t{256} << 20;

/// ICU takes the encoding from the byte-order mark, and its default is UTF-8.
std::string toUtf8(const std::string& bytes, const std::string& path) {
    const auto size = static_cast<std::int32_t>(bytes.size());
    UErrorCode status = U_ZERO_ERROR;
    const icu::LocalUConverterPointer converter(
        ucnv_open(ucnv_detectUnicodeSignature(bytes.data(), size, nullptr, &status), &status));
    ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
    const char* const encoding = ucnv_getName(converter.getAlias(), &status);
    std::u16string units(bytes.size(), u'\0');
    const std::int32_t count = ucnv_toUChars(converter.getAlias(), units.data(), size, bytes.data(), size, &status);

    std::string text;
    icu::UnicodeString(false, units.data(), std::min(count, size)).toUTF8String(text);
    if (U_FAILURE(status)) {
        fail("{}: line {} is not {} text; save the file as UTF-8", path, std::ranges::count(text, '\n') + 1,
             encoding != nullptr ? encoding : "Unicode");
    }
    if (text.find('\0') != std::string::npos) fail("{}: has zero bytes, so it is not UTF-8 text", path);
    return text;
}

}  // namespace

std::string readText(const std::string& path) {
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
    const std::string bytes = readBytes(path, kMostTextBytes + 1);
    if (bytes.size() > kMostTextBytes) fail("{}: a text may have up to {} MiB", path, kMostTextBytes >> 20);
    const std::string raw = toUtf8(bytes, path);
    std::string text;
    for (std::size_t k = raw.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; k < raw.size(); ++k) {
        if (raw[k] == '\r' && raw[k + 1] == '\n') continue;
        text += raw[k] == '\r' ? '\n' : raw[k];
    }
    if (text.empty()) fail("{}: the file is empty", path);
    return text;
}

std::size_t countCharacters(std::string_view text) {
    return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::vector<std::string> readCharset(const std::string& path) {
    std::string text = readText(path);
    text.erase(text.find_last_not_of('\n') + 1);
    std::vector<std::string> characters;
    for (std::size_t start = 0; start <= text.size();) {
        std::string line = text.substr(start, text.find('\n', start) - start);
        start += line.size() + 1;
        while (line.size() > 1 && (line.back() == ' ' || line.back() == '\t')) line.pop_back();
        characters.push_back(line);
        if (const std::size_t count = countCharacters(characters.back()); count != 1) {
            fail("{}: line {} has {} characters, and a charset has one on each line", path, characters.size(), count);
        }
    }
    return characters;
}

}  // namespace samples
