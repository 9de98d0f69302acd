use grainline_backend::{Element, Operator};
use half::{bf16, f16};

macro_rules! float_step {
    ($name:ident, $float:ty) => {
        fn $name(operator: Operator, a: $float, b: $float) -> $float {
            match operator {
                Operator::SUM => a + b,
                Operator::PRODUCT => a * b,
                _ if a.is_nan() || b.is_nan() => <$float>::NAN,
                Operator::MIN => std::cmp::min_by(a, b, <$float>::total_cmp),
                _ => std::cmp::max_by(a, b, <$float>::total_cmp),
            }
        }
    };
}
float_step!(step_f32, f32);
float_step!(step_f64, f64);

fn each<const N: usize, Wide>(
    inputs: &[Vec<u8>],
    widen: impl Fn([u8; N]) -> Wide,
    step: impl Fn(Wide, Wide) -> Wide,
    narrow: impl Fn(Wide) -> [u8; N],
) -> Vec<u8> {
    let element = |at: usize| {
        let values = inputs.iter().map(|input| widen(input.as_chunks().0[at]));
        narrow(values.reduce(&step).expect("a fold has an input"))
    };
    (0..inputs[0].len() / N).flat_map(element).collect()
}

/// Folds equally long arrays by the rules of [`grainline_backend::Fold`].
pub fn fold(element: Element, operator: Operator, inputs: &[Vec<u8>]) -> Vec<u8> {
    macro_rules! integers {
        ($integer:ty) => {{
            let step = |a: $integer, b| match operator {
                Operator::SUM => a.wrapping_add(b),
                Operator::PRODUCT => a.wrapping_mul(b),
                Operator::MIN => a.min(b),
                _ => a.max(b),
            };
            each(
                inputs,
                <$integer>::from_le_bytes,
                step,
                <$integer>::to_le_bytes,
            )
        }};
    }
    let single = |a, b| step_f32(operator, a, b);
    match element {
        Element::F32 => each(inputs, f32::from_le_bytes, single, |x| {
            (if x.is_nan() { 0x7fc0_0000 } else { x.to_bits() }).to_le_bytes()
        }),
        Element::F64 => each(
            inputs,
            f64::from_le_bytes,
            |a, b| step_f64(operator, a, b),
            |x| {
                (if x.is_nan() {
                    0x7ff8 << 48
                } else {
                    x.to_bits()
                })
                .to_le_bytes()
            },
        ),
        Element::F16 => each(
            inputs,
            |bytes| f16::from_le_bytes(bytes).to_f32(),
            single,
            |x| {
                (if x.is_nan() {
                    0x7e00
                } else {
                    f16::from_f32(x).to_bits()
                })
                .to_le_bytes()
            },
        ),
        Element::BF16 => each(
            inputs,
            |bytes| bf16::from_le_bytes(bytes).to_f32(),
            single,
            |x| {
                (if x.is_nan() {
                    0x7fc0
                } else {
                    bf16::from_f32(x).to_bits()
                })
                .to_le_bytes()
            },
        ),
        Element::I32 => integers!(i32),
        Element::U32 => integers!(u32),
        Element::I64 => integers!(i64),
        _ => integers!(u8),
    }
}
