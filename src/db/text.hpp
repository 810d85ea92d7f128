// Text as editors, shells and spreadsheets save it.
#pragma once

#include <string>
#include <string_view>

namespace fp4jit {

// Drops a byte-order mark and turns UTF-16 into UTF-8. Other bytes stay as they are.
std::string decode_text(std::string bytes);

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

// A piece of a user's file for a message: short, on one line, and without control characters.
std::string excerpt(std::string_view text, std::size_t most = 60);

}  // namespace fp4jit
