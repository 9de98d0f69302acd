// v210 to and from planar layouts.
//
// v210 keeps six pixels in 16 bytes. A thread converts one such group, and a warp a run of 32 from
// one line. Six samples are an awkward size for memory, so a warp gathers each plane's share in
// shared memory and moves it as whole 16-byte vectors.

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

const int WARP = 32;
const int LINES = 8;  // Warps in a block; src/kernels.rs launches the same number.
const int RUN = 6 * WARP;

// Mirrors `PictureArguments` in src/kernels.rs.
struct Arguments {
    uint4 *packed;
    void *planes;
    u32 width, height, groupsPerLine;
    float kr, kg, kb;
    float crToR, cbToG, crToG, cbToB;
    float blueToCb, redToCr;
    float black, lumaSpan, chromaSpan, perLumaCode, perChromaCode;
    float lowestCode, highestCode;
};

// A group's twelve samples, in the order Cb Y Cr Y.
struct Group {
    u32 sample[12];

    __device__ u32 &y(int pixel) { return sample[2 * pixel + 1]; }
    __device__ u32 &cb(int pair) { return sample[4 * pair]; }
    __device__ u32 &cr(int pair) { return sample[4 * pair + 2]; }

    __device__ void unpack(uint4 packed) {
        const u32 words[4] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
        for (int i = 0; i < 12; i++) sample[i] = words[i / 3] >> (i % 3 * 10) & 1023;
    }
    __device__ u32 word(int i) const {
        return sample[3 * i] | sample[3 * i + 1] << 10 | sample[3 * i + 2] << 20;
    }
    __device__ uint4 pack() const { return make_uint4(word(0), word(1), word(2), word(3)); }
};

// One warp's part of one line of a plane, which holds at most `Full` samples.
template <class T, int Full> struct Run {
    static const int PER_VECTOR = 16 / sizeof(T);
    static const int STEPS = (Full / PER_VECTOR + WARP - 1) / WARP;
    T *global;
    T *shared;
    int count;
    int vectors;
    uint4 fetched[STEPS];

    __device__ Run(T *plane, u32 width, u32 line, T *staging) : shared(staging) {
        const u32 first = blockIdx.x * Full;
        global = plane + u64(line) * width + first;
        count = max(min(int(width) - int(first), Full), 0);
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

    // Loading has two halves, so that all three planes are requested before any is awaited.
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
        for (int i = vectors * PER_VECTOR + threadIdx.x; i < Full; i += WARP)
            shared[i] = i < count ? global[i] : T(0);
    }
};

// Three planes: the first has a sample for each pixel, the others one for every `Step` pixels.
template <class T, int Step> struct Planes {
    static const int SAMPLES = RUN + 2 * RUN / Step;
    Run<T, RUN> first;
    Run<T, RUN / Step> second, third;

    static __device__ u32 narrowWidth(const Arguments &a) { return (a.width + Step - 1) / Step; }

    __device__ Planes(const Arguments &a, u32 line, T *staging)
        : first((T *)a.planes, a.width, line, staging),
          second((T *)a.planes + u64(a.width) * a.height, narrowWidth(a), line, staging + RUN),
          third((T *)a.planes + u64(a.width + narrowWidth(a)) * a.height, narrowWidth(a), line,
                staging + RUN + RUN / Step) {}

    __device__ void store() const {
        __syncwarp();
        first.store(), second.store(), third.store();
    }

    __device__ void load() {
        first.fetch(), second.fetch(), third.fetch();
        first.stage(), second.stage(), third.stage();
        __syncwarp();
    }
};

typedef Planes<u16, 2> Planar;
typedef Planes<float, 1> Rgb;

__device__ u32 thisLine() { return blockIdx.y * LINES + threadIdx.y; }

__device__ Group readGroup(const Arguments &a) {
    const u32 index = blockIdx.x * WARP + threadIdx.x;
    Group group;
    group.unpack(index < a.groupsPerLine ? a.packed[u64(thisLine()) * a.groupsPerLine + index]
                                         : make_uint4(0, 0, 0, 0));
    return group;
}

__device__ void writeGroup(const Arguments &a, const Group &group) {
    const u32 index = blockIdx.x * WARP + threadIdx.x;
    if (index < a.groupsPerLine) a.packed[u64(thisLine()) * a.groupsPerLine + index] = group.pack();
}

// A NaN becomes the lowest code.
__device__ u32 quantize(const Arguments &a, float value) {
    return __float2uint_rn(fminf(fmaxf(value, a.lowestCode), a.highestCode));
}

#define KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(WARP * LINES) name(const Arguments a)

KERNEL(unpack_planar) {
    __shared__ __align__(16) u16 staging[LINES][Planar::SAMPLES];
    if (thisLine() >= a.height) return;
    Group group = readGroup(a);
    Planar planes(a, thisLine(), staging[threadIdx.y]);
#pragma unroll
    for (int pair = 0; pair < 3; pair++) {
        const int at = 3 * threadIdx.x + pair;
        ((u32 *)planes.first.shared)[at] = group.y(2 * pair) | group.y(2 * pair + 1) << 16;
        planes.second.shared[at] = group.cb(pair);
        planes.third.shared[at] = group.cr(pair);
    }
    planes.store();
}

KERNEL(pack_planar) {
    __shared__ __align__(16) u16 staging[LINES][Planar::SAMPLES];
    if (thisLine() >= a.height) return;
    Planar planes(a, thisLine(), staging[threadIdx.y]);
    planes.load();
    Group group;
#pragma unroll
    for (int pair = 0; pair < 3; pair++) {
        const int at = 3 * threadIdx.x + pair;
        const u32 luma = ((const u32 *)planes.first.shared)[at];
        group.y(2 * pair) = min(luma & 0xffff, 1023u);
        group.y(2 * pair + 1) = min(luma >> 16, 1023u);
        group.cb(pair) = min(u32(planes.second.shared[at]), 1023u);
        group.cr(pair) = min(u32(planes.third.shared[at]), 1023u);
    }
    writeGroup(a, group);
}

KERNEL(unpack_rgb) {
    __shared__ __align__(16) float staging[LINES][Rgb::SAMPLES];
    if (thisLine() >= a.height) return;
    Group group = readGroup(a);
    Rgb planes(a, thisLine(), staging[threadIdx.y]);
#pragma unroll
    for (int pair = 0; pair < 3; pair++) {
        const int at = 3 * threadIdx.x + pair;
        const float y0 = (float(group.y(2 * pair)) - a.black) * a.perLumaCode;
        const float y1 = (float(group.y(2 * pair + 1)) - a.black) * a.perLumaCode;
        const float cb = (float(group.cb(pair)) - 512.0f) * a.perChromaCode;
        const float cr = (float(group.cr(pair)) - 512.0f) * a.perChromaCode;
        const float r = a.crToR * cr, g = a.cbToG * cb + a.crToG * cr, b = a.cbToB * cb;
        ((float2 *)planes.first.shared)[at] = make_float2(y0 + r, y1 + r);
        ((float2 *)planes.second.shared)[at] = make_float2(y0 - g, y1 - g);
        ((float2 *)planes.third.shared)[at] = make_float2(y0 + b, y1 + b);
    }
    planes.store();
}

KERNEL(pack_rgb) {
    __shared__ __align__(16) float staging[LINES][Rgb::SAMPLES];
    if (thisLine() >= a.height) return;
    Rgb planes(a, thisLine(), staging[threadIdx.y]);
    planes.load();
    Group group;
#pragma unroll
    for (int pair = 0; pair < 3; pair++) {
        const int at = 3 * threadIdx.x + pair;
        const float2 r = ((const float2 *)planes.first.shared)[at];
        const float2 g = ((const float2 *)planes.second.shared)[at];
        const float2 b = ((const float2 *)planes.third.shared)[at];
        const float y0 = a.kr * r.x + a.kg * g.x + a.kb * b.x;
        const float y1 = a.kr * r.y + a.kg * g.y + a.kb * b.y;
        const bool hasFirst = 2 * at < planes.first.count, hasSecond = 2 * at + 1 < planes.first.count;
        const float blue = hasSecond ? ((b.x - y0) + (b.y - y1)) * 0.5f : b.x - y0;
        const float red = hasSecond ? ((r.x - y0) + (r.y - y1)) * 0.5f : r.x - y0;
        group.y(2 * pair) = hasFirst ? quantize(a, y0 * a.lumaSpan + a.black) : 0;
        group.y(2 * pair + 1) = hasSecond ? quantize(a, y1 * a.lumaSpan + a.black) : 0;
        group.cb(pair) = hasFirst ? quantize(a, blue * a.blueToCb * a.chromaSpan + 512.0f) : 0;
        group.cr(pair) = hasFirst ? quantize(a, red * a.redToCr * a.chromaSpan + 512.0f) : 0;
    }
    writeGroup(a, group);
}
