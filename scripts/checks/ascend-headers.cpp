// Compiles only if every declaration of hal-ascend's binding agrees with Huawei's headers.
// ascend-headers.sh supplies the two generated files.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <acl/acl.h>
#include <acl/acl_tdt.h>

#include "operators.h"

using i32 = std::int32_t;
using i64 = std::int64_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using usize = std::size_t;
using f32 = float;
using c_char = char;
using c_void = void;

// The binding passes a C enum as the integer of its size.
template <typename C, typename Rust>
constexpr bool agrees = std::is_same_v<C, Rust> ||
                        (std::is_enum_v<C> && std::is_integral_v<Rust> && sizeof(C) == sizeof(Rust));

#define TYPE(name, rust) static_assert(agrees<name, rust>, #name);
#define VALUE(name, value) static_assert(static_cast<i64>(name) == value, #name);
#define FUNCTION(name, signature) static_assert(std::is_same_v<decltype(name), signature>, #name);

#include "assertions.h"
