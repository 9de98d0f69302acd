//! The values that cross the table. Enumerations are open: the other side may be newer.

macro_rules! open_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$value_doc:meta])* $value:ident = $number:literal,)* }) => {
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(pub u32);

        impl $name {
            $($(#[$value_doc])* pub const $value: Self = Self($number);)*
        }
    };
}

open_enum! {
    /// The outcome of a call.
    Status {
        /// It worked.
        OK = 0,
        /// A failure of no other kind.
        FAILED = 1,
        /// The device's driver is absent or unusable.
        NO_DRIVER = 2,
        /// The driver found no device.
        NO_DEVICE = 3,
        /// There is not enough memory.
        OUT_OF_MEMORY = 4,
        /// The device or this memory cannot do that.
        UNSUPPORTED = 5,
        /// An argument is wrong.
        INVALID = 6,
    }
}

open_enum! {
    /// How a device's memory is registered with a network adapter.
    Interface {
        /// It cannot be.
        NONE = 0,
        /// Like host memory.
        SYSTEM = 1,
        /// As CUDA memory.
        CUDA = 2,
    }
}

open_enum! {
    /// How an allocation can reach another process.
    Sharing {
        /// By a handle made of plain bytes.
        HANDLE = 0,
        /// By a file descriptor, which keeps the memory alive.
        DESCRIPTOR = 1,
    }
}

open_enum! {
    /// What a device's kernels may do to some memory.
    Access {
        /// Nothing: touching it is a fault.
        NONE = 0,
        /// Read it.
        READ = 1,
        /// Read and write it.
        READ_WRITE = 2,
    }
}

open_enum! {
    /// The type of the elements of a fold.
    Element {
        /// IEEE binary32.
        F32 = 0,
        /// IEEE binary64.
        F64 = 1,
        /// IEEE binary16.
        F16 = 2,
        /// The upper half of a binary32.
        BF16 = 3,
        /// Signed, 32 bits.
        I32 = 4,
        /// Unsigned, 32 bits.
        U32 = 5,
        /// Signed, 64 bits.
        I64 = 6,
        /// Unsigned, 8 bits.
        U8 = 7,
    }
}

impl Element {
    /// Bytes in one element, if this version knows the type.
    pub const fn size(self) -> Option<usize> {
        match self {
            Self::U8 => Some(1),
            Self::F16 | Self::BF16 => Some(2),
            Self::F32 | Self::I32 | Self::U32 => Some(4),
            Self::F64 | Self::I64 => Some(8),
            _ => None,
        }
    }
}

open_enum! {
    /// How a fold combines two elements.
    Operator {
        /// Addition.
        SUM = 0,
        /// Multiplication.
        PRODUCT = 1,
        /// The lesser.
        MIN = 2,
        /// The greater.
        MAX = 3,
    }
}

open_enum! {
    /// The layout of an unpacked picture. Planes follow each other and rows have no padding.
    Samples {
        /// Y, Cb and Cr planes of 16-bit words holding 10-bit values, 4:2:2.
        PLANAR_16 = 0,
        /// R, G and B planes of binary32, where black (code 64) is 0 and white (940) is 1. Only a
        /// backend with no `unpack` and `pack` is asked for it.
        RGB_F32 = 1,
    }
}

open_enum! {
    /// How a picture lies in memory. Only v210's lines have padding.
    Pixels {
        /// 10-bit 4:2:2, six pixels in 16 bytes, each line padded to 128 bytes.
        V210 = 0,
        /// 8-bit 4:2:0: luma, then interleaved chroma. Both sides are even.
        NV12 = 1,
        /// The same, with 10 bits at the top of 16-bit words.
        P010 = 2,
        /// 8-bit red, green, blue and alpha.
        RGBA = 3,
    }
}

/// The most inputs that one fold takes.
pub const MAX_FOLD_INPUTS: usize = 128;

/// The length of [`Export::handle`].
pub const HANDLE_LEN: usize = 64;

/// UTF-8 text, padded with zeros.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct Text(pub [u8; 128]);

impl Text {
    /// Stores as much of `text` as fits before a final zero.
    pub fn new(text: &str) -> Self {
        let mut bytes = [0; 128];
        let len = text.floor_char_boundary(bytes.len() - 1);
        bytes[..len].copy_from_slice(&text.as_bytes()[..len]);
        Self(bytes)
    }

    /// The text before the first zero.
    pub fn read(&self) -> String {
        let text = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(text).into_owned()
    }
}

/// What opening a backend found.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Driver {
    /// The number of devices. Their ordinals count from zero.
    pub devices: u32,
    /// The driver's name and version, for people.
    pub description: Text,
}

/// The fixed properties of a device.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DeviceInfo {
    /// Names the device in every process, whatever its ordinal is there.
    pub uuid: [u8; 16],
    /// Bytes of memory.
    pub memory: u64,
    /// How its memory is registered with a network adapter.
    pub interface: Interface,
    /// A sum of this type's constants.
    pub features: u32,
    /// The product's name.
    pub name: Text,
}

impl DeviceInfo {
    /// The device supports [`Sharing::DESCRIPTOR`].
    pub const SHARES_DESCRIPTORS: u32 = 1;
    /// The device supports [`Backend::dma_buf`](crate::Backend::dma_buf).
    pub const EXPORTS_DMA_BUF: u32 = 2;
}

/// One reference to device memory.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// The backend's name for this reference.
    pub id: u64,
    /// The device address of the first byte.
    pub address: u64,
    /// Its length, which may be more than was asked for.
    pub len: u64,
}

/// An allocation that other processes can import.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Export {
    /// The whole allocation. The handle is good until this is released.
    pub memory: Memory,
    /// What an importer needs.
    pub handle: [u8; HANDLE_LEN],
}

/// A range of device memory as a Linux dma-buf.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DmaBuf {
    /// Where the range starts in the descriptor.
    pub offset: u64,
    /// A descriptor that the caller must close.
    pub fd: i32,
}

/// An ordered queue of work.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    /// The vendor's own stream handle. 0 is the default stream: that of the calling thread's
    /// current context if this is on the device, and else that of the backend's own.
    pub handle: u64,
    /// The device's ordinal.
    pub device: u32,
}

/// One end of a [`Transfer`].
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// The address of the first row.
    pub address: u64,
    /// Bytes from one row to the next.
    pub stride: u64,
    /// The ordinal of the device that the address belongs to, or -1 for the host.
    pub device: i32,
}

/// A copy of one or more rows.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// Where the bytes go.
    pub to: Place,
    /// Where they come from.
    pub from: Place,
    /// Bytes in a row; not zero.
    pub row_len: u64,
    /// The number of rows; not zero.
    pub rows: u64,
}

/// An element-wise left fold of equally long device arrays.
///
/// Each step is one IEEE operation, with no fused multiply-add and no flushing of subnormals.
/// 16-bit floats are widened to binary32 and rounded once, at the end. Integers wrap. In a minimum
/// or maximum a NaN wins, and -0 is below +0. Every NaN is stored as the positive quiet NaN with
/// an empty payload.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Fold {
    /// The type of the elements.
    pub element: Element,
    /// How they combine.
    pub operator: Operator,
    /// Elements in each array; not zero.
    pub count: u64,
    /// The result's address, which may equal that of an input.
    pub output: u64,
    /// The number of inputs; not zero.
    pub input_count: u64,
    /// The inputs' addresses.
    pub inputs: [u64; MAX_FOLD_INPUTS],
}

/// A v210 picture and its unpacked form.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Picture {
    /// Pixels in a line.
    pub width: u32,
    /// Lines.
    pub height: u32,
    /// The unpacked layout.
    pub samples: Samples,
    /// The share of red in luma, for [`Samples::RGB_F32`].
    pub kr: f32,
    /// The share of blue in luma, for [`Samples::RGB_F32`].
    pub kb: f32,
}

impl Picture {
    /// Bytes in a packed line.
    pub const fn packed_stride(&self) -> usize {
        (self.width as usize).div_ceil(48) * 128
    }

    /// Bytes in the packed picture.
    pub const fn packed_len(&self) -> usize {
        self.packed_stride() * self.height as usize
    }

    /// Bytes in the unpacked picture.
    pub const fn unpacked_len(&self) -> usize {
        let (width, height) = (self.width as usize, self.height as usize);
        match self.samples {
            Samples::PLANAR_16 => (width + 2 * width.div_ceil(2)) * height * 2,
            _ => 3 * width * height * 4,
        }
    }
}

/// A picture and a dense tensor of three channels, and the arithmetic from one to the other.
///
/// A pixel's three codes, or its three elements, become `matrix · (pixel - before) + after`: in
/// binary32, from left to right, with no fused multiply-add. Unpacking gives pixels the chroma that
/// they share, and to resize first filters the codes with a triangle, vertically and then
/// horizontally. Packing takes the mean of shared chroma, clamps to `limits`, and rounds to even.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Conversion {
    /// The picture's layout.
    pub pixels: Pixels,
    /// The tensor's type: `F32`, `F16` or `BF16`.
    pub element: Element,
    /// A sum of this type's constants.
    pub flags: u32,
    /// Pixels in a line of the picture.
    pub width: u32,
    /// Its lines.
    pub height: u32,
    /// Pixels in a line of the tensor: at least a 256th of the picture's, and in packing as many.
    pub tensor_width: u32,
    /// Its lines, likewise.
    pub tensor_height: u32,
    /// Subtracted from the input.
    pub before: [f32; 3],
    /// A row for each output.
    pub matrix: [[f32; 3]; 3],
    /// Added to the output.
    pub after: [f32; 3],
    /// The lowest and the highest code that packing writes.
    pub limits: [f32; 2],
}

impl Conversion {
    /// A pixel's elements are neighbours. Otherwise the tensor is three planes.
    pub const CHANNELS_LAST: u32 = 1;
    /// The picture's address is that of a device word, which holds the real one when the kernel
    /// runs. If that is 0, the kernel does nothing.
    pub const INDIRECT: u32 = 2;

    /// Whether a flag is set.
    pub const fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// Whether the tensor's size is not the picture's.
    pub const fn resizes(&self) -> bool {
        self.width != self.tensor_width || self.height != self.tensor_height
    }

    /// Bytes in a line of the picture.
    pub const fn picture_stride(&self) -> usize {
        let width = self.width as usize;
        match self.pixels {
            Pixels::V210 => width.div_ceil(48) * 128,
            Pixels::NV12 => width,
            Pixels::P010 => 2 * width,
            _ => 4 * width,
        }
    }

    /// Bytes in the picture.
    pub const fn picture_len(&self) -> usize {
        let first_plane = self.picture_stride() * self.height as usize;
        match self.pixels {
            Pixels::NV12 | Pixels::P010 => first_plane / 2 * 3,
            _ => first_plane,
        }
    }

    /// Bytes in the tensor.
    pub fn tensor_len(&self) -> usize {
        let pixels = self.tensor_width as usize * self.tensor_height as usize;
        3 * pixels * self.element.size().unwrap_or(0)
    }
}
