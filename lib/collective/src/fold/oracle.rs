//! The definition of a fold as a plain scalar loop, and inputs that reach its corners.
//!
//! Only tests compile this file; those in `tests/` include it by path.

use grainline::payload::{Element, Operator};
use half::{bf16, f16};

/// Folds the inputs from left to right. There must be at least one.
pub fn fold(element: Element, operator: Operator, inputs: &[&[u8]]) -> Vec<u8> {
    macro_rules! each {
        ($type:ty, $widen:expr, $combine:expr, $narrow:expr) => {{
            const SIZE: usize = size_of::<$type>();
            let at = |index: usize| {
                let read = |input: &&[u8]| {
                    <$type>::from_ne_bytes(input[index * SIZE..][..SIZE].try_into().unwrap())
                };
                inputs
                    .iter()
                    .map(read)
                    .map($widen)
                    .reduce($combine)
                    .map($narrow)
                    .unwrap()
            };
            (0..inputs[0].len() / SIZE)
                .map(at)
                .flat_map(<$type>::to_ne_bytes)
                .collect()
        }};
    }
    macro_rules! integer {
        ($type:ty) => {{
            let combine = |a: $type, b: $type| match operator {
                Operator::Sum => a.wrapping_add(b),
                Operator::Product => a.wrapping_mul(b),
                Operator::Min => a.min(b),
                Operator::Max => a.max(b),
            };
            each!($type, |a| a, combine, |a| a)
        }};
    }
    macro_rules! float {
        ($type:ty, $wide:ty, $round:expr, $nan:literal) => {{
            let combine = |a: $wide, b: $wide| match operator {
                Operator::Sum => a + b,
                Operator::Product => a * b,
                _ if a.is_nan() || b.is_nan() => <$wide>::NAN,
                Operator::Min => std::cmp::min_by(a, b, <$wide>::total_cmp),
                Operator::Max => std::cmp::max_by(a, b, <$wide>::total_cmp),
            };
            let narrow = |a: $wide| {
                if a.is_nan() {
                    <$type>::from_bits($nan)
                } else {
                    $round(a)
                }
            };
            each!($type, <$wide>::from, combine, narrow)
        }};
    }
    match element {
        Element::F32 => float!(f32, f32, f32::from, 0x7fc0_0000),
        Element::F64 => float!(f64, f64, f64::from, 0x7ff8_0000_0000_0000),
        Element::F16 => float!(f16, f32, f16::from_f32, 0x7e00),
        Element::Bf16 => float!(bf16, f32, bf16::from_f32, 0x7fc0),
        Element::I32 => integer!(i32),
        Element::U32 => integer!(u32),
        Element::I64 => integer!(i64),
        Element::U8 => integer!(u8),
    }
}

/// Repeatable elements. Among floats, most are near 1, where the order of a sum shows; some
/// positions hold zeros of either sign, denormals, infinities or arbitrary bits.
pub fn sample(element: Element, count: usize, seed: u64) -> Vec<u8> {
    let size = element.size();
    let (mantissa, exponent) = match element {
        Element::F32 => (23, 8),
        Element::F64 => (52, 11),
        Element::F16 => (10, 5),
        Element::Bf16 => (7, 8),
        _ => (0, 0),
    };
    let mut bytes = Vec::with_capacity(count * size);
    for index in 0..count as u64 {
        let mut bits = (seed << 32 | index)
            .wrapping_add(1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ bits >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits ^= bits >> 29;
        if exponent > 0 {
            let (sign, fraction) = (
                bits & 1 << (mantissa + exponent),
                bits & ((1 << mantissa) - 1),
            );
            let (top, choice) = ((1u64 << exponent) - 1, bits >> 56 & 7);
            bits = match index % 16 {
                3 => sign,
                5 => sign | fraction,
                7 if choice == 0 => sign | top << mantissa | fraction,
                9 if choice < 3 => sign | top << mantissa,
                11 => bits,
                _ => sign | (top / 2 - 3 + choice) << mantissa | fraction,
            };
        }
        bytes.extend_from_slice(&bits.to_le_bytes()[..size]);
    }
    bytes
}
