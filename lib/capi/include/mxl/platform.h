/* Macros that let the other headers compile as both C and C++. */

#pragma once

#define MXL_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
#define MXL_NODISCARD [[nodiscard]]
#define MXL_CONSTEXPR constexpr
#else
#define MXL_NODISCARD
#define MXL_CONSTEXPR inline
#endif
