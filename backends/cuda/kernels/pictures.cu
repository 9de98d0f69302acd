// Pictures to and from tensors, and v210 to and from planes.
//
// A warp converts a run of 192 pixels from one line, and a thread three pairs of them: in v210, one
// group of 16 bytes. Six samples are an awkward size for memory, so a warp gathers each plane's
// share in shared memory and moves it as whole 16-byte vectors.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

// src/kernels.rs launches blocks of these sizes.
const int WARP = 32;
const int LINES = 8;
const int RESIZE_WARPS = 4;
const int RUN = 6 * WARP;

// As in grainline_backend.h.
enum { V210, NV12, P010, RGBA };
enum { F32 = 0, F16 = 2, BF16 = 3 };
enum { CHANNELS_LAST = 1, INDIRECT = 2 };

// Mirrors `PictureArguments` in src/kernels.rs.
struct Arguments {
    u8 *picture;
    void *tensor;
    u32 pixels, element, flags;
    u32 width, height, tensorWidth, tensorHeight;
    float before[3], matrix[3][3], after[3], limits[2];
    u32 groupsPerLine, columnsPerBlock;
};

// The codes of two neighbouring pixels: Y, Cb and Cr, or R, G and B.
struct Pair {
    u32 code[2][3];
};

__device__ Pair sharingChroma(u32 y0, u32 y1, u32 cb, u32 cr) { return {{{y0, cb, cr}, {y1, cb, cr}}}; }

// Which of its run's pairs is a thread's k-th, so that a warp's accesses are contiguous.
__device__ int pairAt(u32 pixels, int k) { return pixels == V210 ? 3 * threadIdx.x + k : WARP * k + threadIdx.x; }

// Reads this thread's pairs of the run that starts at pixel `start`, a multiple of 6.
__device__ void readPairs(const Arguments &a, u32 pixels, const u8 *picture, u32 line, u32 start, Pair pairs[3]) {
    if (pixels == V210) {
        const u32 group = start / 6 + threadIdx.x;
        uint4 packed = make_uint4(0, 0, 0, 0);
        if (group < a.groupsPerLine) packed = ((const uint4 *)picture)[u64(line) * a.groupsPerLine + group];
        const u32 words[4] = {packed.x, packed.y, packed.z, packed.w};
        const auto sample = [&](int i) { return words[i / 3] >> (i % 3 * 10) & 1023; };
#pragma unroll
        for (int k = 0; k < 3; k++)
            pairs[k] = sharingChroma(sample(4 * k + 1), sample(4 * k + 3), sample(4 * k), sample(4 * k + 2));
        return;
    }
    const u64 row = u64(line) * a.width, chromaRow = u64(a.height + line / 2) * a.width;
    // Past the line's end a thread reads its last pixels again, which spares a branch for each load.
    const auto column = [&](int k) { return min(start + 2 * pairAt(pixels, k), (a.width - 1) & ~1u); };
    if (pixels == NV12) {
#pragma unroll
        for (int k = 0; k < 3; k++) {
            const u32 y = *(const u16 *)(picture + row + column(k)), c = *(const u16 *)(picture + chromaRow + column(k));
            pairs[k] = sharingChroma(y & 255, y >> 8, c & 255, c >> 8);
        }
    } else if (pixels == P010) {
        const u16 *samples = (const u16 *)picture;
#pragma unroll
        for (int k = 0; k < 3; k++) {
            const u32 y = *(const u32 *)(samples + row + column(k)), c = *(const u32 *)(samples + chromaRow + column(k));
            pairs[k] = sharingChroma(y >> 6 & 1023, y >> 22, c >> 6 & 1023, c >> 22);
        }
    } else {
#pragma unroll
        for (int k = 0; k < 3; k++)
#pragma unroll
            for (int i = 0; i < 2; i++) {
                const u32 word = ((const u32 *)picture)[row + min(column(k) + i, a.width - 1)];
#pragma unroll
                for (int c = 0; c < 3; c++) pairs[k].code[i][c] = word >> 8 * c & 255;
            }
    }
}

// Writes the pairs of this block's run. In NV12 and P010, an odd line also gives its slice's chroma.
__device__ void writePairs(const Arguments &a, u32 pixels, u8 *picture, u32 line, const Pair pairs[3]) {
    const u64 row = u64(line) * a.width, chromaRow = u64(a.height + line / 2) * a.width;
    u32 words[4] = {};
#pragma unroll
    for (int k = 0; k < 3; k++) {
        const u32 x = blockIdx.x * RUN + 2 * pairAt(pixels, k), *first = pairs[k].code[0], *second = pairs[k].code[1];
        if (x >= a.width) continue;
        if (pixels == V210) {
            const u32 samples[4] = {first[1], first[0], first[2], x + 1 < a.width ? second[0] : 0};
#pragma unroll
            for (int i = 4 * k; i < 4 * k + 4; i++) words[i / 3] |= samples[i % 4] << (i % 3 * 10);
        } else if (pixels == NV12) {
            *(u16 *)(picture + row + x) = first[0] | second[0] << 8;
            if (line % 2) *(u16 *)(picture + chromaRow + x) = first[1] | first[2] << 8;
        } else if (pixels == P010) {
            *(u32 *)((u16 *)picture + row + x) = first[0] << 6 | second[0] << 22;
            if (line % 2) *(u32 *)((u16 *)picture + chromaRow + x) = first[1] << 6 | first[2] << 22;
        } else {
            const auto opaque = [](const u32 *rgb) { return rgb[0] | rgb[1] << 8 | rgb[2] << 16 | 255u << 24; };
            u32 *at = (u32 *)picture + row + x;
            if (a.width % 2 == 0) {
                *(uint2 *)at = make_uint2(opaque(first), opaque(second));
            } else {
                at[0] = opaque(first);
                if (x + 1 < a.width) at[1] = opaque(second);
            }
        }
    }
    const u32 group = blockIdx.x * WARP + threadIdx.x;
    if (pixels == V210 && group < a.groupsPerLine)
        ((uint4 *)picture)[u64(line) * a.groupsPerLine + group] = make_uint4(words[0], words[1], words[2], words[3]);
}

// At most RUN samples in a row in global memory, and their place in shared memory.
template <class T> struct Run {
    static const int PER_VECTOR = 16 / sizeof(T);
    static const int STEPS = (RUN / PER_VECTOR + WARP - 1) / WARP;
    T *global;
    T *shared;
    int count;
    int vectors;
    uint4 fetched[STEPS];

    __device__ void place(T *start, int left, T *staging) {
        global = start, shared = staging, count = max(min(left, RUN), 0);
        vectors = u64(global) % 16 == 0 ? count / PER_VECTOR : 0;
    }

    __device__ void store() const {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            const int i = step * WARP + threadIdx.x;
            if (i < vectors) ((uint4 *)global)[i] = ((const uint4 *)shared)[i];
        }
#pragma unroll 1
        for (int i = vectors * PER_VECTOR + threadIdx.x; i < count; i += WARP) global[i] = shared[i];
    }

    // Loading has two halves, so that all of a slice's runs are requested before any is awaited.
    __device__ void fetch() {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            const int i = step * WARP + threadIdx.x;
            if (i < vectors) fetched[step] = ((const uint4 *)global)[i];
        }
    }

    __device__ void stage() const {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            const int i = step * WARP + threadIdx.x;
            if (i < vectors) ((uint4 *)shared)[i] = fetched[step];
        }
#pragma unroll 1
        for (int i = vectors * PER_VECTOR + threadIdx.x; i < count; i += WARP) shared[i] = global[i];
    }
};

// A warp's part of one unpacked line.
template <class T> struct Runs {
    Run<T> run[3];

    __device__ void placeInTensor(const Arguments &a, u32 line, T *staging) {
        const u64 plane = u64(a.width) * a.height, first = u64(line) * a.width + blockIdx.x * RUN;
        const int pixels = min(int(a.width - blockIdx.x * RUN), RUN);
        const bool last = a.flags & CHANNELS_LAST;
#pragma unroll
        for (int c = 0; c < 3; c++)
            run[c].place((T *)a.tensor + (last ? 3 * first + c * RUN : c * plane + first),
                         last ? 3 * pixels - c * RUN : pixels, staging + c * RUN);
    }

    __device__ void placeInPlanes(const Arguments &a, u32 line, T *staging) {
        const u32 narrow = (a.width + 1) / 2, x = blockIdx.x * RUN;
        T *luma = (T *)a.tensor, *chroma = luma + u64(a.width) * a.height + u64(line) * narrow + x / 2;
        run[0].place(luma + u64(line) * a.width + x, a.width - x, staging);
        run[1].place(chroma, min(int(narrow - x / 2), RUN / 2), staging + RUN);
        run[2].place(chroma + u64(narrow) * a.height, run[1].count, staging + 2 * RUN);
    }

    __device__ void store() const {
        __syncwarp();
        run[0].store(), run[1].store(), run[2].store();
    }

    __device__ void fetch() { run[0].fetch(), run[1].fetch(), run[2].fetch(); }

    __device__ void stage() const {
        __syncwarp();
        run[0].stage(), run[1].stage(), run[2].stage();
        __syncwarp();
    }
};

struct Float {
    typedef float Bits;
    static __device__ float narrow(float value) { return value; }
    static __device__ float widen(float bits) { return bits; }
};

struct Half {
    typedef u16 Bits;
    static __device__ u16 narrow(float value) {
        u16 bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
    }
    static __device__ float widen(u16 bits) {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};

struct BrainFloat {
    typedef u16 Bits;
    // Unpacking makes no NaN.
    static __device__ u16 narrow(float value) {
        const u32 bits = __float_as_uint(value);
        return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    static __device__ float widen(u16 bits) { return __uint_as_float(u32(bits) << 16); }
};

__device__ u8 *pictureOf(const Arguments &a) { return a.flags & INDIRECT ? *(u8 *const *)a.picture : a.picture; }

__device__ u32 thisWarp() { return blockIdx.y * LINES + threadIdx.y; }

__device__ float transform(const Arguments &a, int c, float first, float second, float third) {
    return a.matrix[c][0] * (first - a.before[0]) + a.matrix[c][1] * (second - a.before[1]) +
           a.matrix[c][2] * (third - a.before[2]) + a.after[c];
}

// Calls `visit` with the staged element of each channel of this thread's pixels.
template <class T, class Visit> __device__ void forEachElement(const Arguments &a, u32 pixels, T *staging, Visit visit) {
    const auto all = [&](int pixelStride, int channelStride) {
#pragma unroll
        for (int k = 0; k < 3; k++)
#pragma unroll
            for (int i = 0; i < 6; i++)
                visit(k, i / 3, i % 3, staging[(2 * pairAt(pixels, k) + i / 3) * pixelStride + i % 3 * channelStride]);
    };
    a.flags & CHANNELS_LAST ? all(3, 1) : all(1, RUN);
}

template <class Element> __device__ void unpackTensor(const Arguments &a) {
    typedef typename Element::Bits T;
    __shared__ __align__(16) T staging[LINES][3 * RUN];
    const u8 *picture = pictureOf(a);
    if (!picture || thisWarp() >= a.height) return;
    Pair pairs[3];
    readPairs(a, a.pixels, picture, thisWarp(), blockIdx.x * RUN, pairs);
    forEachElement(a, a.pixels, staging[threadIdx.y], [&](int k, int i, int c, T &element) {
        const u32 *code = pairs[k].code[i];
        element = Element::narrow(transform(a, c, code[0], code[1], code[2]));
    });
    Runs<T> runs;
    runs.placeInTensor(a, thisWarp(), staging[threadIdx.y]);
    runs.store();
}

// A warp packs one slice: two lines where they share their chroma.
template <u32 Pixels, class Element> __device__ void packTensor(const Arguments &a) {
    typedef typename Element::Bits T;
    __shared__ __align__(16) T staging[LINES][3 * RUN];
    u8 *picture = pictureOf(a);
    const u32 lines = Pixels == NV12 || Pixels == P010 ? 2 : 1, top = thisWarp() * lines;
    if (!picture || top >= a.height) return;
    Runs<T> runs[lines];
#pragma unroll
    for (u32 n = 0; n < lines; n++) {
        runs[n].placeInTensor(a, top + n, staging[threadIdx.y]);
        runs[n].fetch();
    }
    float above[3][3] = {};
#pragma unroll
    for (u32 n = 0; n < lines; n++) {
        runs[n].stage();
        float rgb[3][2][3];
        forEachElement(a, Pixels, staging[threadIdx.y],
                       [&](int k, int i, int c, T &element) { rgb[k][i][c] = Element::widen(element); });
        // A NaN becomes the lowest code.
        const auto quantize = [&](float code) {
            return __float_as_uint(fminf(fmaxf(code, a.limits[0]), a.limits[1]) + 8388608.0f) & 0xffff;
        };
        Pair pairs[3];
#pragma unroll
        for (int k = 0; k < 3; k++) {
            const bool isWhole = blockIdx.x * RUN + 2 * pairAt(Pixels, k) + 1 < a.width;
#pragma unroll
            for (int c = 0; c < 3; c++) {
                float left = transform(a, c, rgb[k][0][0], rgb[k][0][1], rgb[k][0][2]);
                const float right = transform(a, c, rgb[k][1][0], rgb[k][1][1], rgb[k][1][2]);
                if (c > 0 && Pixels != RGBA) {
                    if (isWhole) left = (left + right) * 0.5f;
                    if (n > 0) left = (above[k][c] + left) * 0.5f;
                    above[k][c] = left;
                }
                pairs[k].code[0][c] = quantize(left), pairs[k].code[1][c] = quantize(right);
            }
        }
        writePairs(a, Pixels, picture, top + n, pairs);
    }
}

// The source pixels of one result along one axis, and their weights under a triangle.
struct Taps {
    float centre, slope;
    int first, end;

    __device__ Taps(u32 result, u32 from, u32 to) {
        const float ratio = float(from) / float(to), support = fmaxf(ratio, 1.0f);
        centre = (float(result) + 0.5f) * ratio, slope = 1.0f / support;
        first = max(int(centre - support + 0.5f), 0), end = min(int(centre + support + 0.5f), int(from));
    }

    __device__ float weight(int at) const { return fmaxf(1.0f - fabsf((float(at) + 0.5f - centre) * slope), 0.0f); }
};

const int WINDOW = RESIZE_WARPS * RUN;

// Filters this warp's run of columns down to one line.
template <u32 Pixels> __device__ void filterColumns(const Arguments &a, const u8 *picture, u32 start, float (*window)[WINDOW]) {
    const Taps taps(blockIdx.y, a.height, a.tensorHeight);
    float sums[3][2][3] = {}, total = 0.0f;
#pragma unroll 4
    for (int line = taps.first; line < taps.end; line++) {
        Pair pairs[3];
        readPairs(a, Pixels, picture, line, start, pairs);
        const float weight = taps.weight(line);
        total += weight;
#pragma unroll
        for (int i = 0; i < 18; i++) sums[i / 6][i / 3 % 2][i % 3] += weight * float(pairs[i / 6].code[i / 3 % 2][i % 3]);
    }
    const float scale = 1.0f / total;
#pragma unroll
    for (int k = 0; k < 3; k++)
#pragma unroll
        for (int c = 0; c < 3; c++)
            ((float2 *)window[c])[threadIdx.y * RUN / 2 + pairAt(Pixels, k)] =
                make_float2(sums[k][0][c] * scale, sums[k][c == 0 || Pixels == RGBA][c] * scale);
}

// A block makes `columnsPerBlock` pixels of one line, whose sources lie within a window.
template <u32 Pixels> __device__ void resize(const Arguments &a) {
    __shared__ __align__(16) float window[3][WINDOW];
    const u8 *picture = pictureOf(a);
    if (!picture) return;
    const u32 left = blockIdx.x * a.columnsPerBlock, right = min(left + a.columnsPerBlock, a.tensorWidth);
    const u32 origin = Taps(left, a.width, a.tensorWidth).first / 6 * 6, start = origin + threadIdx.y * RUN;
    if (start < Taps(right - 1, a.width, a.tensorWidth).end) filterColumns<Pixels>(a, picture, start, window);
    __syncthreads();
    for (u32 x = left + threadIdx.y * WARP + threadIdx.x; x < right; x += WARP * RESIZE_WARPS) {
        const Taps taps(x, a.width, a.tensorWidth);
        float sums[3] = {}, total = 0.0f;
#pragma unroll 4
        for (int column = taps.first; column < taps.end; column++) {
            const float weight = taps.weight(column);
            total += weight;
#pragma unroll
            for (int c = 0; c < 3; c++) sums[c] += weight * window[c][column - origin];
        }
        const float scale = 1.0f / total;
        const u64 pixel = u64(blockIdx.y) * a.tensorWidth + x, plane = u64(a.tensorWidth) * a.tensorHeight;
#pragma unroll
        for (int c = 0; c < 3; c++) {
            const float value = transform(a, c, sums[0] * scale, sums[1] * scale, sums[2] * scale);
            const u64 at = a.flags & CHANNELS_LAST ? 3 * pixel + c : c * plane + pixel;
            if (a.element == F32) ((float *)a.tensor)[at] = value;
            else ((u16 *)a.tensor)[at] = a.element == F16 ? Half::narrow(value) : BrainFloat::narrow(value);
        }
    }
}

#define KERNEL(name) extern "C" __global__ void __launch_bounds__(WARP * LINES) name(const Arguments a)

KERNEL(unpack_f32) { unpackTensor<Float>(a); }
KERNEL(unpack_f16) { unpackTensor<Half>(a); }
KERNEL(unpack_bf16) { unpackTensor<BrainFloat>(a); }

// With the format as an argument, these would need twice the registers.
#define FOR_FORMAT(name, Pixels)                                     \
    KERNEL(pack_##name##_f32) { packTensor<Pixels, Float>(a); }       \
    KERNEL(pack_##name##_f16) { packTensor<Pixels, Half>(a); }        \
    KERNEL(pack_##name##_bf16) { packTensor<Pixels, BrainFloat>(a); } \
    KERNEL(resize_##name) { resize<Pixels>(a); }

FOR_FORMAT(v210, V210)
FOR_FORMAT(nv12, NV12)
FOR_FORMAT(p010, P010)
FOR_FORMAT(rgba, RGBA)

KERNEL(unpack_planar) {
    __shared__ __align__(16) u16 staging[LINES][3][RUN];
    if (thisWarp() >= a.height) return;
    Pair pairs[3];
    readPairs(a, V210, a.picture, thisWarp(), blockIdx.x * RUN, pairs);
    u16(*planes)[RUN] = staging[threadIdx.y];
#pragma unroll
    for (int k = 0; k < 3; k++) {
        const int at = pairAt(V210, k);
        ((u32 *)planes[0])[at] = pairs[k].code[0][0] | pairs[k].code[1][0] << 16;
        planes[1][at] = pairs[k].code[0][1], planes[2][at] = pairs[k].code[0][2];
    }
    Runs<u16> runs;
    runs.placeInPlanes(a, thisWarp(), planes[0]);
    runs.store();
}

KERNEL(pack_planar) {
    __shared__ __align__(16) u16 staging[LINES][3][RUN];
    if (thisWarp() >= a.height) return;
    u16(*planes)[RUN] = staging[threadIdx.y];
    Runs<u16> runs;
    runs.placeInPlanes(a, thisWarp(), planes[0]);
    runs.fetch();
    runs.stage();
    Pair pairs[3];
#pragma unroll
    for (int k = 0; k < 3; k++) {
        const int at = pairAt(V210, k);
        const u32 luma = ((const u32 *)planes[0])[at];
        pairs[k] = sharingChroma(min(luma & 0xffff, 1023u), min(luma >> 16, 1023u), min(u32(planes[1][at]), 1023u),
                                 min(u32(planes[2][at]), 1023u));
    }
    writePairs(a, V210, a.picture, thisWarp(), pairs);
}
