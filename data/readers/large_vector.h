// Page faults can cost more than filling a long vector does, so this requests huge pages.
#pragma once

#include <memory>
#include <vector>

#include "engine/core/platform.h"

namespace rung {

template <class Item>
void reserve_with_huge_pages(std::vector<Item>& items, Index count) {
    items.reserve(count);
    void* start = items.data();
    std::size_t byte_count = count * sizeof(Item);
    if (std::align(huge_page_bytes, huge_page_bytes, start, byte_count) != nullptr)
        advise_huge_pages(start, static_cast<Index>(byte_count));
}

}  // namespace rung
