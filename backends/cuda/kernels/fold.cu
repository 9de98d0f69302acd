// Element-wise left folds. The rules are those of `grainline_backend::Fold`.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

enum Operator { SUM, PRODUCT, MIN, MAX };

// Mirrors `FoldArguments` in src/kernels.rs. The first `head` elements and those after the
// `vectors` 16-byte vectors are folded one by one.
struct Arguments {
    u64 count, head, vectors, output;
    u32 op, inputCount;
    u64 inputs[128];
};

// Each type says how it is stored, what it accumulates in, and how two values combine.
template <class T, class Unsigned> struct Integer {
    typedef T Stored;
    typedef T Wide;
    static __device__ T widen(T x) { return x; }
    static __device__ T narrow(T x) { return x; }
    template <int Op> static __device__ T combine(T a, T b) {
        if (Op == SUM) return T(Unsigned(a) + Unsigned(b));
        if (Op == PRODUCT) return T(Unsigned(a) * Unsigned(b));
        return (Op == MIN) == (a < b) ? a : b;
    }
};

// The hardware's min and max order the zeros, but prefer a number to a NaN.
struct F32 {
    typedef float Stored;
    typedef float Wide;
    static __device__ float widen(float x) { return x; }
    static __device__ float narrow(float x) { return x != x ? __int_as_float(0x7fc00000) : x; }
    template <int Op> static __device__ float combine(float a, float b) {
        if (Op == SUM) return __fadd_rn(a, b);
        if (Op == PRODUCT) return __fmul_rn(a, b);
        if (a != a || b != b) return __int_as_float(0x7fc00000);
        return Op == MIN ? fminf(a, b) : fmaxf(a, b);
    }
};

struct F64 {
    typedef double Stored;
    typedef double Wide;
    static __device__ double nan() { return __longlong_as_double(0x7ff8000000000000); }
    static __device__ double widen(double x) { return x; }
    static __device__ double narrow(double x) { return x != x ? nan() : x; }
    template <int Op> static __device__ double combine(double a, double b) {
        if (Op == SUM) return __dadd_rn(a, b);
        if (Op == PRODUCT) return __dmul_rn(a, b);
        if (a != a || b != b) return nan();
        return Op == MIN ? fmin(a, b) : fmax(a, b);
    }
};

struct F16 : F32 {
    typedef u16 Stored;
    static __device__ float widen(u16 x) {
        float wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
        return wide;
    }
    static __device__ u16 narrow(float x) {
        u16 bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
        return x != x ? 0x7e00 : bits;
    }
};

struct Bf16 : F32 {
    typedef u16 Stored;
    static __device__ float widen(u16 x) { return __uint_as_float(u32(x) << 16); }
    static __device__ u16 narrow(float x) {
        u32 bits = __float_as_uint(x);
        return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
};

template <class T, int Lanes> struct alignas(sizeof(T) * Lanes) Vector {
    T lane[Lanes];
};

template <class Type, int Op, int Lanes>
__device__ void foldAt(const Arguments &arguments, u64 element) {
    typedef Vector<typename Type::Stored, Lanes> V;
    const u64 offset = element * sizeof(typename Type::Stored);
    auto load = [&](u32 input) {
        return *(const V *)__cvta_global_to_generic(arguments.inputs[input] + offset);
    };

    // The next input is always requested before the last one is used, to hide its latency.
    V value = load(0), next = value;
    if (arguments.inputCount > 1) next = load(1);
    typename Type::Wide total[Lanes];
#pragma unroll
    for (int i = 0; i < Lanes; i++) total[i] = Type::widen(value.lane[i]);
#pragma unroll 1
    for (u32 input = 2; input <= arguments.inputCount; input++) {
        value = next;
        if (input < arguments.inputCount) next = load(input);
#pragma unroll
        for (int i = 0; i < Lanes; i++)
            total[i] = Type::template combine<Op>(total[i], Type::widen(value.lane[i]));
    }
#pragma unroll
    for (int i = 0; i < Lanes; i++) value.lane[i] = Type::narrow(total[i]);
    *(V *)__cvta_global_to_generic(arguments.output + offset) = value;
}

template <class Type, int Op> __device__ void foldWith(const Arguments &arguments) {
    const int lanes = 16 / sizeof(typename Type::Stored);
    const u64 thread = u64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (thread < arguments.vectors) {
        foldAt<Type, Op, lanes>(arguments, arguments.head + thread * lanes);
        return;
    }
    u64 element = thread - arguments.vectors;
    if (element >= arguments.head) element += arguments.vectors * lanes;
    if (element < arguments.count) foldAt<Type, Op, 1>(arguments, element);
}

#define FOLD(name, ...)                                                                 \
    extern "C" __global__ void name(const __grid_constant__ Arguments arguments) {      \
        switch (arguments.op) {                                                         \
        case SUM: return foldWith<__VA_ARGS__, SUM>(arguments);                         \
        case PRODUCT: return foldWith<__VA_ARGS__, PRODUCT>(arguments);                 \
        case MIN: return foldWith<__VA_ARGS__, MIN>(arguments);                         \
        case MAX: return foldWith<__VA_ARGS__, MAX>(arguments);                         \
        }                                                                               \
    }

FOLD(fold_f32, F32)
FOLD(fold_f64, F64)
FOLD(fold_f16, F16)
FOLD(fold_bf16, Bf16)
FOLD(fold_i32, Integer<int, u32>)
FOLD(fold_u32, Integer<u32, u32>)
FOLD(fold_i64, Integer<i64, u64>)
FOLD(fold_u8, Integer<u8, u32>)
