#include "npz.hpp"

#include <gyre/tensor_file.hpp>

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <cerrno>
#include <set>

namespace gyre::command {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr std::size_t kBlockBytes = 1 << 20;

bool writeEntry(zipFile zip, const std::string& name, std::string_view bytes) {
    constexpr uLong kUtf8NameFlag = 1 << 11;
    // Zip's earliest date, so that the same arrays give the same file.
    zip_fileinfo info{};
    info.tmz_date.tm_mday = 1;
    info.tmz_date.tm_year = 1980;
    const int needsZip64 = bytes.size() >= UINT32_MAX ? 1 : 0;
    if (zipOpenNewFileInZip4_64(zip, name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr, /*method=*/0, /*level=*/0,
                                /*raw=*/0, 0, 0, 0, /*password=*/nullptr, 0, 0, kUtf8NameFlag, needsZip64) != ZIP_OK) {
        return false;
    }
    for (std::size_t done = 0; done < bytes.size(); done += kBlockBytes) {
        const std::string_view block = bytes.substr(done, kBlockBytes);
        if (zipWriteInFileInZip(zip, block.data(), static_cast<unsigned>(block.size())) != ZIP_OK) return false;
    }
    return zipCloseFileInZip(zip) == ZIP_OK;
}

}  // namespace

NpzReader::NpzReader(const std::string& path, std::string shownName)
    : shownName_(std::move(shownName)), zip_(unzOpen64(path.c_str()), unzClose) {
    if (!zip_) failInput("{}: the archive is damaged or cut short", shownName_);
    std::string buffer(UINT16_MAX, '\0');
    unz_global_info64 archive{};
    unzGetGlobalInfo64(zip_.get(), &archive);
    for (std::uint64_t k = 0; k < archive.number_entry; ++k) {
        unz_file_info64 entry{};
        if ((k > 0 && unzGoToNextFile(zip_.get()) != UNZ_OK) ||
            unzGetCurrentFileInfo64(zip_.get(), &entry, buffer.data(), buffer.size(), nullptr, 0, nullptr, 0) !=
                UNZ_OK) {
            failInput("{}: the archive is damaged", shownName_);
        }
        const std::string_view name(buffer.data(), entry.size_filename);
        if (!name.ends_with(kSuffix)) continue;
        names_.emplace_back(name.substr(0, name.size() - kSuffix.size()));
        offsets_.push_back(unzGetOffset64(zip_.get()));
    }
    if (names_.empty()) {
        failInput("{}: a zip archive that holds no .npy file, as a PyTorch file is; save arrays with numpy.savez",
                  shownName_);
    }
}

Tensor NpzReader::read(const std::string& name) const {
    const std::size_t index = names_.size() == 1 ? 0 : std::ranges::find(names_, name) - names_.begin();
    if (index == names_.size()) failInput("{}: has no array '{}'; its arrays: {}", shownName_, name, listNames(names_));
    const std::string place = fmt::format("{}: the array '{}'", shownName_, names_[index]);
    if (unzSetOffset64(zip_.get(), offsets_[index]) != UNZ_OK || unzOpenCurrentFile(zip_.get()) != UNZ_OK) {
        failInput("{} is damaged, or compressed by another method than Deflate", place);
    }
    // The size that the archive states may be wrong, so memory is taken only as the bytes arrive.
    std::string bytes;
    std::string block(kBlockBytes / 16, '\0');
    int count = 0;
    while ((count = unzReadCurrentFile(zip_.get(), block.data(), static_cast<unsigned>(block.size()))) > 0) {
        bytes.append(block.data(), static_cast<std::size_t>(count));
    }
    if (unzCloseCurrentFile(zip_.get()) != UNZ_OK || count < 0) failInput("{} is damaged or encrypted", place);
    try {
        return decodeNpy(bytes);
    } catch (const Error& error) {
        failInput("{}: {}", place, error.what());
    }
}

int writeNpz(const std::string& path, const std::vector<NamedTensor>& arrays) {
    errno = 0;
    std::unique_ptr<void, int (*)(void*)> zip(zipOpen64(path.c_str(), APPEND_STATUS_CREATE),
                                              [](void* file) { return zipClose(file, nullptr); });
    // A graph may list one tensor as several outputs.
    std::set<std::string> written;
    const auto write = [&](const NamedTensor& array) {
        return !written.insert(array.name).second ||
               writeEntry(zip.get(), array.name + std::string(kSuffix), encodeNpy(array.tensor));
    };
    if (zip && std::ranges::all_of(arrays, write) && zipClose(zip.release(), nullptr) == ZIP_OK) return 0;
    return errno != 0 ? errno : EIO;
}

}  // namespace gyre::command
